"""Wrap a function so that it runs only once the gate has released the call."""

import functools
import inspect
import typing
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

import pydantic

from turnseal.errors import TurnsealError, Unavailable
from turnseal.guard.session import QUICK_CHARS, Session, as_text, current, encode, to_json
from turnseal.parsing import Json


@dataclass(frozen=True)
class Tool:
    function: Callable[..., Any]
    name: str
    connection: str | None
    ignore: Collection[str]  # parameters that the application fills in, such as a database handle

    def wrapper(self) -> Callable[..., Any]:
        function = self.function
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise TypeError(f"{self.name} is a generator: the gate must see a tool's whole result.")

        def call(*args: Any, **kwargs: Any) -> Any:
            session = current(self.name)
            id = self._authorize(session, self._arguments(args, kwargs))
            return self.run(session, id, args, kwargs)

        async def acall(*args: Any, **kwargs: Any) -> Any:
            session, text = current(self.name), self._arguments(args, kwargs)
            small = len(text) < QUICK_CHARS
            id = await session.run(lambda: self._authorize(session, text), small=small)
            return await self.run(session, id, args, kwargs)

        return functools.wraps(function)(acall if inspect.iscoroutinefunction(function) else call)

    def run(self, session: Session, call: str, args: tuple[Any, ...], kwargs: Json) -> Any:
        """Run a released call. An async tool gives an awaitable."""
        result = self.function(*args, **kwargs)
        if not inspect.isawaitable(result):
            self._returned(session, call, result)
            return result

        async def awaited() -> Any:
            text = as_text(value := await result)
            small = len(text) < QUICK_CHARS
            await session.run(lambda: self._returned(session, call, text), small=small)
            return value

        return awaited()

    def typed(self, arguments: Json) -> Json:
        """Stored arguments, turned back into the types that the function declares."""
        hints = typing.get_type_hints(self.function)
        return {
            name: pydantic.TypeAdapter(hints[name]).validate_python(value)
            if name in hints and value is not None
            else value
            for name, value in arguments.items()
        }

    def _arguments(self, args: tuple[Any, ...], kwargs: Json) -> str:
        given: Json = {}
        for name, value in self._signature.bind(*args, **kwargs).arguments.items():
            if self._signature.parameters[name].kind is inspect.Parameter.VAR_KEYWORD:
                given = value | given
            elif name not in self.ignore:
                given[name] = value
        return encode(self.name, given)

    def _authorize(self, session: Session, arguments: str) -> str:
        decision = session.authorize(
            self.name, arguments, defaults=self._defaults, connection=self.connection
        )
        return decision.id

    def _returned(self, session: Session, call: str, result: Any) -> None:
        try:
            session.tool_returned(call, result)
        except TurnsealError as error:
            # Unrecorded, a sensitive result could be sent on with nobody the wiser.
            raise Unavailable(f"{self.name} ran, but its result is withheld. {error}") from error

    @functools.cached_property
    def _signature(self) -> inspect.Signature:
        return inspect.signature(self.function)

    @functools.cached_property
    def _defaults(self) -> Json:
        return {
            name: parameter.default
            for name, parameter in self._signature.parameters.items()
            if name not in self.ignore and _has_json_form(parameter.default)
        }


def _has_json_form(value: object) -> bool:
    try:
        return to_json(value) not in ("NaN", "Infinity", "-Infinity")
    except (TypeError, ValueError):  # no default, or a sentinel
        return False
