"""What the gateway needs to know of a protocol."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, NoReturn

import msgspec

from turnseal.errors import InvalidInput, TurnsealError, UpstreamError
from turnseal.guard import Reply
from turnseal.messages import Message, layout
from turnseal.parsing import Json
from turnseal.server import wire

Rewrite = Callable[[str], str]  # from a piece of the reply's text to what may go out now


class Events(ABC):
    """One streamed reply. It sorts the upstream's events into what goes out now and what waits.

    With `rewrite`, only text that has passed through it goes out, and none of its tokens or
    citations. Tool calls always wait for `ending`.
    """

    def __init__(self, blank: Json, rewrite: Rewrite | None, *, scanned: bool) -> None:
        self.complete = False  # the upstream has said that the reply is whole
        self._blank, self._rewrite, self._scanned = blank, rewrite, scanned
        self._out: list[bytes] = []

    @abstractmethod
    def take(self, event: Json) -> None: ...

    @abstractmethod
    def message(self, *, calls: bool) -> Message:
        """The reply so far."""

    @abstractmethod
    def ending(self, reply: Reply, extension: Json) -> None:
        """Write what was held back until the turn was recorded."""

    @abstractmethod
    def failure(self, problem: Json) -> None: ...

    def done(self) -> None:  # noqa: B027
        """The upstream sent `[DONE]`."""

    def flush(self) -> bytes:
        written = b"".join(self._out)
        self._out.clear()
        return written

    def _write(self, data: Json, name: str = "") -> None:
        if not name.isprintable():
            raise InvalidInput("an event's type holds a line break")
        head = b"event: %s\n" % name.encode() if name else b""
        self._out.append(b"%sdata: %s\n\n" % (head, msgspec.json.encode(data)))


class Protocol(ABC):
    path: ClassVar[str]
    events: ClassVar[type[Events]]
    # Other options can put text in the prompt, as `chat_template` and `prediction` do.
    end_user_options: ClassVar[frozenset[str]]
    tool_options: ClassVar[tuple[str, ...]] = ("tools", "tool_choice", "parallel_tool_calls")

    def user(self, body: Json) -> object:
        """The end user, as the provider's own field names them."""
        return body.get("safety_identifier") or body.get("user")

    def headers(self, given: Mapping[str, str], key: str | None) -> dict[str, str]:
        """For the upstream."""
        return {"Authorization": f"Bearer {key}"} if key else {}

    def problem(self, error: TurnsealError) -> Json:
        return wire.problem(error)

    @abstractmethod
    def decode(self, body: Json) -> tuple[list[Message], dict[str, Json]]:
        """A request's messages and tool schemas. Refuses what would go around the guard."""

    @abstractmethod
    def encode(self, body: Json, sent: list[Message], messages: list[Message]) -> Json:
        """The request with `messages` in place of those that were `sent`."""

    @abstractmethod
    def answer(self, response: Json) -> Message: ...

    @abstractmethod
    def blank(self, turn: str, body: Json) -> Json:
        """A response with nothing in it, for when the upstream gave none."""

    @abstractmethod
    def whole(self, response: Json, reply: Reply, body: Json, *, rewritten: bool) -> Json:
        """The response with the recorded reply in place of the model's."""


def outgoing(reply: Reply, *, rewritten: bool) -> Message:
    """A whole reply as the client gets it. A filtered one loses the reasoning behind it too."""
    blocks = () if reply.filtered else reply.recorded.layout
    if rewritten:
        blocks = tuple(
            layout.rewritten(b, layout.text_of(b)) if layout.is_text(b) else b for b in blocks
        )
    return msgspec.structs.replace(reply.recorded, layout=blocks)


def failed(error: Any, when: str = "mid-stream") -> NoReturn:
    said = error.get("message") if isinstance(error, dict) else error
    raise UpstreamError(f"The upstream failed {when}: {str(said)[:500]}")
