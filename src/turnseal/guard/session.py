"""One principal's conversation or task, as the application holds it."""

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from decimal import Decimal
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network
from pathlib import PurePath
from typing import Any, Self, TypeVar

import msgspec
import pydantic

from turnseal.errors import Denied, TurnsealError
from turnseal.gate import Decision
from turnseal.gate.scope import ScopeLike
from turnseal.guard.actions import Backend, Call, Held, Note, Result
from turnseal.identity import Caller
from turnseal.parsing import Json

T = TypeVar("T")
QUICK_CHARS = 16_000  # a longer text is indexed in a thread, so that the event loop goes on
_TEXTUAL = (PurePath, pydantic.AnyUrl, IPv4Address, IPv6Address, IPv4Network, IPv6Network)


@dataclass(eq=False)
class Block:
    """One `with session:`, which stands for one request by the user."""

    session: "Session"
    listening: bool  # nothing has run in it yet, so a prompt can't be something a model wrote
    # Each approval that the model's latest reply waits for, and the call that paused for it.
    pauses: dict[str, str | None] = field(default_factory=dict)


# A stack in the context, not on the session, because tasks and threads may share a session.
ENTERED: ContextVar[tuple[Block, ...]] = ContextVar("turnseal_sessions", default=())


class Session:
    """Inside `with session:`, `@guard.tool` functions and guarded agents act for this session."""

    def __init__(self, backend: Backend, caller: Caller, id: str) -> None:
        self.id = id
        self.caller = caller
        self._backend = backend
        self._blocks: set[Block] = set()  # open now, in any thread

    def __enter__(self) -> Self:
        block = Block(self, listening=not ENTERED.get() and not self._blocks)
        self._blocks.add(block)
        ENTERED.set((*ENTERED.get(), block))
        return self

    def __exit__(self, *_: object) -> None:
        self._blocks.difference_update(ENTERED.get()[-1:])
        ENTERED.set(ENTERED.get()[:-1])

    def user_said(self, text: str) -> None:
        """The user's own words. Never pass what a model wrote, such as a summary or a subtask."""
        stop_listening()
        forget_pauses()
        self._note(Note(user=_encodable(text)))

    def read_document(self, text: str) -> None:
        self._note(Note(document=_encodable(text)))

    def tool_returned(self, call: str, result: Any) -> None:
        self._note(Note(call=call, result=as_text(result)))

    def read_result(self, call: str, result: Any) -> str | None:
        """Record a result that a model will read. If a planted passage had to be removed, this
        gives the text to show in its place."""
        return self._backend.result(self.caller, self.id, call, Result(as_text(result))).text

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
        text, filled = encode(tool, arguments), encode(tool, defaults or "")
        return self.decide(Call(tool, text, filled, schema, connection, idempotency_key)).enforce()

    def decide(self, call: Call) -> Decision:
        with _closing(call):
            stop_listening()
            return self._backend.decide(self.caller, self.id, call)

    def hold(self, call: Call) -> Held:
        """Ask for the call's approval if it needs one. Nothing is released or charged."""
        with _closing(call):
            return self._backend.hold(self.caller, self.id, call)

    def held(self, call: Call) -> Held:
        """The last approval that exactly this call asked for, whatever became of it."""
        with _closing(call):
            return self._backend.held(self.caller, self.id, call)

    def ensure_running(self) -> None:
        self._backend.ensure_running(self.caller)

    async def run(self, step: Callable[[], T], *, small: bool = True) -> T:
        """Take one of these steps from async code, in a thread unless it is sure to be quick."""
        return await self._backend.run(step, small=small)

    def release_charge(self, call: str) -> None:
        """Give a call's cost back to its budgets, once you know that it had no effect."""
        self._backend.release_charge(self.caller, self.id, call)

    def _note(self, note: Note) -> None:
        self._backend.note(self.caller, self.id, note)


def current(what: str) -> Session:
    if not ENTERED.get():
        message = f"{what} was denied: call it inside `with session:`, entered in this thread."
        raise Denied(message, rule="session")
    return ENTERED.get()[-1].session


def stop_listening() -> bool:
    """Whether this is the first thing to happen in the innermost `with session:`."""
    for block in ENTERED.get()[-1:]:
        listening, block.listening = block.listening, False
        return listening
    return False


def forget_pauses() -> None:
    """The run has moved on, so a call that is made again no longer repeats a paused one."""
    for block in ENTERED.get()[-1:]:
        block.pauses.clear()


@contextmanager
def _closing(call: Call) -> Iterator[None]:
    try:
        yield
    except Denied:
        raise
    except TurnsealError as error:
        raise Denied(f"{call.tool} was denied. {error}", rule=error.code) from error


def encode(tool: str, arguments: Mapping[str, Any] | str) -> str:
    try:
        text = arguments if isinstance(arguments, str) else to_json(dict(arguments))
        text.encode()
    except (TypeError, ValueError, RecursionError) as error:
        message = f"{tool} was denied: its arguments can't be read as JSON ({error})."
        raise Denied(message, rule="arguments") from error
    return text


def as_text(result: Any) -> str:
    if not isinstance(result, str):
        try:
            result = to_json(result, escape=False)  # a detector can't read escapes
        except (TypeError, ValueError, RecursionError):
            result = repr(result)
    return _encodable(result)


def to_json(value: Any, *, escape: bool = True) -> str:
    # The standard encoder keeps NaN, which the gate then refuses. msgspec would write null.
    plain = msgspec.to_builtins(value, builtin_types=(Decimal,), enc_hook=_from_model)
    return json.dumps(plain, default=_from_decimal, ensure_ascii=escape)


def _from_model(value: Any) -> Any:
    if isinstance(value, _TEXTUAL):
        return str(value)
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
