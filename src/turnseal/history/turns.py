"""The record of turns that all three ways of holding history share.

A turn is the messages that were new in one request, and the reply. Turns form a tree:
regenerating or editing adds a sibling, and nothing is ever overwritten.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import msgspec

from turnseal.errors import HistoryExpired
from turnseal.messages import Edit, Message, canonical
from turnseal.store import Owner, Transaction
from turnseal.store.conversations import Conversation
from turnseal.store.database import Row

COLUMNS = "t.conversation, t.number, t.parent, t.waiting, t.request, t.asked, t.reply, t.marks"
_PAGE = 64


class Marks(msgspec.Struct, omit_defaults=True):
    """A turn's digests. They hold no text, so a sealed conversation keeps them too."""

    inputs: list[bytes] = []
    scanned: dict[bytes, Edit | None] = {}  # the verdict on each text first seen in this turn
    additions: list[bytes] = []


class Body(msgspec.Struct, omit_defaults=True):
    inputs: list[Message] = []
    reply: Message | None = None
    # How the request's messages were shown, so that the next request need not work it out.
    edits: dict[int, Edit] = {}
    start: int = 0


@dataclass(slots=True)
class Turn:
    conversation: str
    number: int
    parent: int
    waiting: bool  # nothing has been said after it yet
    request: bytes
    asked: bytes
    reply: bytes
    packed_marks: bytes

    @classmethod
    def from_row(cls, row: Row) -> "Turn":
        return cls(*row)

    @property
    def marks(self) -> Marks:
        return msgspec.msgpack.decode(self.packed_marks, type=Marks)

    def body(self, tx: Transaction, owner: Owner) -> Body:
        row = tx.one(
            "SELECT body FROM turns WHERE conversation = ? AND number = ?",
            self.conversation,
            self.number,
        )
        return owner.decrypt(row[0], Body) if row and row[0] else Body()


@dataclass(slots=True)
class History:
    """A verified dialogue. Indexes are into `messages`, which holds no system message."""

    conversation: Conversation
    messages: list[Message]
    parent: int = 0
    start: int = 0  # the model reads from here on
    fresh: Sequence[int] = ()  # said in this request
    revised: Sequence[int] = ()  # earlier text that the record doesn't have
    edits: dict[int, Edit] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)  # what could not be verified
    peers: list[Conversation] = field(default_factory=list)  # equally good matches
    openings: list[tuple[int, int]] = field(default_factory=list)  # user turns: number, index
    exact: bool = False  # it is the last request and its reply, word for word

    @property
    def culprit(self) -> str:
        """An unknown assistant turn makes the turns and results before it unverifiable too."""
        replies = [problem for problem in self.problems if problem.startswith("assistant")]
        return (replies or self.problems)[-1]

    def hide_through(self, reply: int) -> None:
        """Keep an assistant turn from the model, with its results and all that came before."""
        self.start = reply + 1
        for index in range(self.start, len(self.messages)):
            if self.messages[index].role == "assistant":
                break
            if self.messages[index].role == "tool":
                self.edits[index] = Edit(drop=True)


class Digests:
    """Keyed by the principal, so that nobody else's turn can match."""

    def __init__(self, owner: Owner, way: str) -> None:
        self._owner = owner
        self._way = way.encode()

    def request(self, messages: Sequence[Message]) -> bytes:
        return self._of(b"request", canonical.request(messages))

    def message(self, message: Message) -> bytes:
        return self._of(b"message", canonical.form(message))

    def asked(self, inputs: Sequence[bytes]) -> bytes:
        return self._of(b"asked", b"".join(inputs))

    def additions(self, message: Message) -> dict[str, bytes]:
        return {
            name: self._of(b"addition", canonical.value([name, content]))
            for name, content in canonical.additions(message).items()
        }

    def _of(self, purpose: bytes, data: bytes) -> bytes:
        return self._owner.digest(self._way + purpose, data)


def append(
    tx: Transaction,
    owner: Owner,
    conversation: Conversation,
    history: History,
    verdicts: dict[int, Edit | None],
    reply: Message,
) -> int:
    """Record a turn under the conversation's lock, and return its number."""
    digests = Digests(owner, conversation.way)
    of = {index: digests.message(history.messages[index]) for index in {*history.fresh, *verdicts}}
    marks = Marks(
        [of[index] for index in history.fresh],
        {digest: verdicts.get(index) for index, digest in of.items()},
        list(digests.additions(reply).values()),
    )
    body = Body(edits=history.edits, start=history.start)
    if conversation.way != "sealed":
        # Replayed, every turn's cache markers would add up to more than providers allow.
        body.inputs = [canonical.unmarked(history.messages[index]) for index in history.fresh]
        body.reply = reply
    conversation.turns += 1
    tx.run(
        "INSERT INTO turns (tenant, principal, conversation, number, parent, created_at, waiting,"
        " request, asked, reply, marks, body) VALUES (?, ?, ?, ?, ?, ?, 1, ?, ?, ?, ?, ?)",
        *(owner.tenant, owner.principal, conversation.id, conversation.turns, history.parent),
        *(tx.now, digests.request(history.messages), digests.asked(marks.inputs)),
        *(digests.message(reply), msgspec.msgpack.encode(marks), owner.encrypt(body)),
    )
    if history.parent:
        tx.run(
            "UPDATE turns SET waiting = 0 WHERE conversation = ? AND number = ?",
            conversation.id,
            history.parent,
        )
    return conversation.turns


def lineage(tx: Transaction, conversation: str, number: int) -> Iterator[Turn]:
    """A turn and its ancestors, newest first, read only as far as they are wanted."""
    while number:
        rows = tx.all(
            f"SELECT {COLUMNS} FROM turns t WHERE conversation = ? AND number <= ?"
            f" ORDER BY number DESC LIMIT {_PAGE}",
            conversation,
            number,
        )
        if not rows or rows[0][1] != number:
            return
        for turn in map(Turn.from_row, rows):
            if turn.number == number:
                yield turn
                number = turn.parent


def is_expired(conversation: Conversation, now: float, retention: float) -> bool:
    return conversation.state is None or conversation.updated_at < now - retention


def expired() -> HistoryExpired:
    return HistoryExpired(
        "This conversation was idle for longer than `history.retention`, and its record has "
        "expired. Start a new conversation."
    )
