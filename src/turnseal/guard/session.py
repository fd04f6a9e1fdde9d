"""One principal's conversation or task, as the application holds it."""

import json
from collections.abc import Mapping
from contextvars import ContextVar
from decimal import Decimal
from typing import Any, Self

import msgspec

from turnseal.errors import Denied, TurnsealError
from turnseal.gate import Decision
from turnseal.gate.scope import ScopeLike
from turnseal.guard.actions import Backend, Call, Note
from turnseal.identity import Caller
from turnseal.parsing import Json

# A stack in the context, not on the session, because tasks and threads may share a session.
ENTERED: ContextVar[tuple["Session", ...]] = ContextVar("turnseal_sessions", default=())


class Session:
    """Inside `with session:`, every `@guard.tool` function is called for this session."""

    def __init__(self, backend: Backend, caller: Caller, id: str) -> None:
        self.id = id
        self.caller = caller
        self._backend = backend

    def __enter__(self) -> Self:
        ENTERED.set((*ENTERED.get(), self))
        return self

    def __exit__(self, *_: object) -> None:
        ENTERED.set(ENTERED.get()[:-1])

    def user_said(self, text: str) -> None:
        """The user's own words. Never pass what a model wrote, such as a summary or a subtask."""
        self._note(Note(user=_encodable(text)))

    def read_document(self, text: str) -> None:
        self._note(Note(document=_encodable(text)))

    def tool_returned(self, call: str, result: Any) -> None:
        if not isinstance(result, str):
            try:
                result = to_json(result)
            except (TypeError, ValueError):
                result = repr(result)
        self._note(Note(call=call, result=_encodable(result)))

    def limit(self, scope: ScopeLike) -> None:
        """Keep the session to these tools, or tools and values. Nothing widens it again."""
        self._note(Note(scope=scope))

    def authorize(
        self,
        tool: str,
        arguments: Mapping[str, Any] | str = "{}",
        *,
        defaults: Mapping[str, Any] | None = None,
        schema: Json | None = None,
        connection: str | None = None,
        idempotency_key: str | None = None,
    ) -> Decision:
        """Return if the call may run now, and charge it. Otherwise raise `Denied`."""
        try:
            text = arguments if isinstance(arguments, str) else to_json(dict(arguments))
            text.encode()
            filled = to_json(dict(defaults)) if defaults else ""
        except (TypeError, ValueError, RecursionError) as error:
            message = f"{tool} was denied: its arguments can't be read as JSON ({error})."
            raise Denied(message, rule="arguments") from error
        call = Call(tool, text, filled, schema, connection, idempotency_key)
        try:
            return self._backend.decide(self.caller, self.id, call).enforce()
        except Denied:
            raise
        except TurnsealError as error:
            raise Denied(f"{tool} was denied. {error}", rule=error.code) from error

    def release_charge(self, call: str) -> None:
        """Give a call's cost back to its budgets, once you know that it had no effect."""
        self._backend.release_charge(self.caller, self.id, call)

    def _note(self, note: Note) -> None:
        self._backend.note(self.caller, self.id, note)


def to_json(value: Any) -> str:
    # The standard encoder keeps NaN, which the gate then refuses. msgspec would write null.
    plain = msgspec.to_builtins(value, builtin_types=(Decimal,), enc_hook=_from_model)
    return json.dumps(plain, default=_from_decimal)


def _from_model(value: Any) -> Any:
    if not hasattr(value, "model_dump"):
        raise TypeError(f"a {type(value).__name__} has no JSON form")
    return value.model_dump()


def _from_decimal(value: Decimal) -> float:
    if Decimal(repr(float(value))) != value:
        raise ValueError(f"{value} is not a finite number of up to 15 digits")
    return float(value)


def _encodable(text: str) -> str:
    # File names and scraped pages can hold half a surrogate pair, which no store accepts.
    return text.encode(errors="replace").decode()
