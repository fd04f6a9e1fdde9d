"""The arguments that a rule limits. One that is negative, or text, could slip under the limit."""

import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from turnseal.gate import schemas
from turnseal.gate.syntax import MACROS, ORDERINGS, Node
from turnseal.parsing import Json

Path = tuple[str, ...]  # under `args`; a step `*` is any item or key
_Bound = Mapping[str, tuple[Node, "_Bound"]]  # a macro's variable, and what it ranges over
_CASTS = ("double", "int", "uint", "dyn")
_NO_AMOUNT = ("size", "timestamp", "duration")


class Amount(NamedTuple):
    path: Path
    signed: bool
    text: bool  # the schema says that it comes as a string

    def fault(self, args: Json) -> str | None:
        name = ".".join(self.path)
        for value in _at(args, self.path):
            number = _number(value)
            if number is None:  # a date, say, which no number compares with
                continue
            if isinstance(value, str) and not (self.text and math.isfinite(number)):
                return f"`{name}` is text, and must be a number"
            if number < 0 and not self.signed:
                return f"`{name}` is negative, and the rule gives it no negative bound"
        return None


def limited(limits: Iterable[Node], sums: Iterable[Node], schema: Json) -> tuple[Amount, ...]:
    paths = {path for tree in sums for path in _sources(tree, (), {})}
    signed: set[Path] = set()
    for (left, right), bound in (found for tree in limits for found in _orderings(tree, {})):
        for side, other in ((left, right), (right, left)):
            sources = set(_sources(side, (), bound))
            paths |= sources
            # In `facts.balance - args.amount >= -100`, it isn't the amount that may be negative.
            if _is_negative(_bare(other)) and _bare(side).kind in ("name", "field", "index"):
                signed |= sources
    return tuple(_amount(path, path in signed, schema) for path in sorted(paths))


def _amount(path: Path, signed: bool, schema: Json) -> Amount:
    said = list(schemas.at(schema, path))
    floors = (part.get(key) for part in said for key in ("minimum", "exclusiveMinimum"))
    signed |= any(isinstance(floor, int | float) and floor < 0 for floor in floors)
    return Amount(path, signed, any("string" in part.get("type", ()) for part in said))


def _orderings(node: Node, bound: _Bound) -> Iterator[tuple[tuple[Node, ...], _Bound]]:
    if node.kind == "binary" and node.text in ORDERINGS:
        yield node.parts, bound
    for at, part in enumerate(node.parts):
        yield from _orderings(part, _inside(node, bound) if at else bound)


def _inside(node: Node, bound: _Bound) -> _Bound:
    if node.kind == "method" and node.text in MACROS and len(node.parts) > 2:
        return {**bound, node.parts[1].text: (node.parts[0], bound)}
    return bound


def _sources(node: Node, rest: Path, bound: _Bound) -> Iterator[Path]:
    """The arguments that the number at `rest`, within this node's value, is made from."""
    parts = node.parts
    match node.kind, node.text:
        case "name", name if name in bound:
            yield from _sources(bound[name][0], ("*", *rest), bound[name][1])
        case "name", "args":
            yield rest
        case "field", name:
            parts, rest = parts[:1], (name, *rest)
        case "index", _:
            key = parts[1].text[1:-1] if parts[1].kind == "string" else ""
            parts, rest = parts[:1], (key if key.isidentifier() else "*", *rest)
        case "list" | "map", _:
            rest = rest[1:]
        case "choice", _:
            parts = parts[1:]
        case "method", "map":
            parts, rest, bound = parts[-1:], rest[1:], _inside(node, bound)
        case "method", "filter":
            parts = parts[:1]
        case "call" | "method", name if name in _NO_AMOUNT:
            parts = ()
    for part in parts:
        yield from _sources(part, rest, bound)


def _bare(node: Node) -> Node:
    wraps = node.kind == "group" or (node.kind == "call" and node.text in _CASTS)
    return _bare(node.parts[0]) if wraps and node.parts else node


def _is_negative(node: Node) -> bool:
    return (node.kind, node.text) == ("unary", "-") and (_number(node.parts[0].text) or 0) > 0


def _at(value: Any, path: Path) -> Iterator[Any]:
    if isinstance(value, list):
        for item in value:
            yield from _at(item, path[1:])
    elif isinstance(value, dict) and path:
        for item in value.values() if path[0] == "*" else [value.get(path[0])]:
            yield from _at(item, path[1:])
    elif not path:
        yield value


def _number(value: Any) -> float | None:
    try:
        return float(value) if isinstance(value, str) else value + 0
    except (TypeError, ValueError):
        return None
