"""The tools and resources that one task may use. A scope only ever shrinks."""

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from turnseal.errors import InvalidInput
from turnseal.gate import arguments, values
from turnseal.parsing import Json

Scope = dict[str, dict[str, list[str | int | float]]]
ScopeLike = Sequence[str] | Mapping[str, Mapping[str, Sequence[Any]]]


def parse(given: object) -> Scope | None:
    if given is None:
        return None
    try:
        scope = msgspec.convert(given, Scope | list[str])
    except msgspec.ValidationError as error:
        raise InvalidInput(
            f"A scope is a list of tools, or {{tool: {{argument: [values]}}}}: {error}."
        ) from None
    return {tool: {} for tool in scope} if isinstance(scope, list) else scope


def intersect(first: Scope | None, second: Scope | None) -> Scope | None:
    if first is None or second is None:
        return second if first is None else first
    return {
        tool: first[tool]
        | {
            name: [value for value in allowed if value in first[tool].get(name, allowed)]
            for name, allowed in second[tool].items()
        }
        for tool in first.keys() & second.keys()
    }


def breach(scope: Scope | None, tool: str, args: Json) -> str | None:
    if scope is None:
        return None
    if tool not in scope:
        return "the tool is outside this task's scope"
    for name, allowed in scope[tool].items():
        given = set(map(values.key, arguments.leaves(args.get(name))))
        # Left out, an argument may well mean "all of them".
        if not given or not given <= set(map(values.key, allowed)):
            return f"`{name}` is outside this task's scope"
    return None
