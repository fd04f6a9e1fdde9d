"""Wrap a function so that it runs only once the gate has released the call."""

import asyncio
import functools
import inspect
import typing
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

import pydantic

from turnseal.errors import TurnsealError, Unavailable
from turnseal.guard.session import Session, current, to_json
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
            return self.run(session, self._authorize(session, args, kwargs), args, kwargs)

        async def acall(*args: Any, **kwargs: Any) -> Any:
            session = current(self.name)
            id = await asyncio.to_thread(self._authorize, session, args, kwargs)
            return await self.run(session, id, args, kwargs)

        return functools.wraps(function)(acall if inspect.iscoroutinefunction(function) else call)

    def run(self, session: Session, call: str, args: tuple[Any, ...], kwargs: Json) -> Any:
        """Run a released call. An async tool gives an awaitable."""
        result = self.function(*args, **kwargs)
        if not inspect.isawaitable(result):
            return self._returned(session, call, result)

        async def awaited() -> Any:
            return await asyncio.to_thread(self._returned, session, call, await result)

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

    def _authorize(self, session: Session, args: tuple[Any, ...], kwargs: Json) -> str:
        given: Json = {}
        for name, value in self._signature.bind(*args, **kwargs).arguments.items():
            if self._signature.parameters[name].kind is inspect.Parameter.VAR_KEYWORD:
                given = value | given
            elif name not in self.ignore:
                given[name] = value
        decision = session.authorize(
            self.name, given, defaults=self._defaults, connection=self.connection
        )
        return decision.id

    def _returned(self, session: Session, call: str, result: Any) -> Any:
        try:
            session.tool_returned(call, result)
        except TurnsealError as error:
            # Unrecorded, a sensitive result could be sent on with nobody the wiser.
            raise Unavailable(f"{self.name} ran, but its result is withheld. {error}") from error
        return result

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
