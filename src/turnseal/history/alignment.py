"""Line a client's history up with one branch of recorded turns."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field

from turnseal.history.turns import Body, Digests, Turn, lineage
from turnseal.messages import Edit, Message, canonical
from turnseal.store import Owner, Transaction
from turnseal.store.conversations import Conversation, Way

# Forged history must not buy unbounded work: this many comparisons, and more for each message.
_STEPS = 20_000
_STEPS_PER_MESSAGE = 32


@dataclass(slots=True)
class Alignment:
    conversation: Conversation
    turns: dict[int, Turn] = field(default_factory=dict)  # by the reply's index, newest first
    scanned: dict[bytes, Edit | None] = field(default_factory=dict)


class Aligner:
    """One request's dialogue, with its digests worked out when first needed."""

    def __init__(
        self, tx: Transaction, owner: Owner, way: Way, messages: list[Message], *, named: bool
    ) -> None:
        self.tx = tx
        self.owner = owner
        self.messages = messages
        self.named = named
        self.digests = Digests(owner, way)
        self.replies = [i for i, message in enumerate(messages) if message.role == "assistant"]
        self._digest_at: dict[int, bytes] = {}
        self._bodies: dict[tuple[str, int], Body] = {}
        self._steps = _STEPS + _STEPS_PER_MESSAGE * len(messages)

    def digest(self, index: int) -> bytes:
        if index not in self._digest_at:
            self._digest_at[index] = self.digests.message(self.messages[index])
        return self._digest_at[index]

    def inputs(self, reply: int) -> list[bytes]:
        """Digests of the messages between an assistant turn and the one before it."""
        first = reply
        while first and self.messages[first - 1].role != "assistant":
            first -= 1
        return [self.digest(index) for index in range(first, reply)]

    def asked(self, reply: int) -> bytes:
        return self.digests.asked(self.inputs(reply))

    def align(self, conversation: Conversation, turn: Turn, reply: int) -> Alignment | None:
        """Match `reply` to `turn`, and earlier replies to its ancestors, in order.

        Turns may be missing from the client's history, since clients drop old ones.
        """
        if not self._matches(reply, turn):
            return None
        found = Alignment(conversation, {reply: turn}, turn.marks.scanned)
        ancestors = lineage(self.tx, turn.conversation, turn.parent)
        for index in reversed([index for index in self.replies if index < reply]):
            ancestors, ahead = itertools.tee(ancestors)
            if passed := self._until_match(index, ahead):
                ancestors, found.turns[index] = ahead, passed[-1]
                for ancestor in passed:
                    found.scanned.update(ancestor.marks.scanned)
        return found

    def unverified_additions(self, reply: int, turn: Turn) -> tuple[str, ...]:
        additions = self.digests.additions(self.messages[reply])
        issued = turn.marks.additions if additions else ()
        return tuple(name for name, digest in additions.items() if digest not in issued)

    def _until_match(self, reply: int, ancestors: Iterator[Turn]) -> list[Turn]:
        passed = []
        while self._steps > 0 and (turn := next(ancestors, None)):
            passed.append(turn)
            if self._matches(reply, turn):
                return passed
        return []

    def _matches(self, reply: int, turn: Turn) -> bool:
        self._steps -= 1
        return self.digest(reply) == turn.reply or self._is_prefix(reply, turn)

    def _is_prefix(self, reply: int, turn: Turn) -> bool:
        if reply == len(self.messages) - 1:
            return False  # a prefill: the client would choose where the model goes on from
        # Unnamed users share a principal, and must not guess each other's replies letter by letter.
        if not self.named and self.asked(reply) != turn.asked:
            return False
        key = turn.conversation, turn.number
        if key not in self._bodies:
            self._bodies[key] = turn.body(self.tx, self.owner)
        sent, issued = self.messages[reply], self._bodies[key].reply
        return (
            issued is not None
            and canonical.answer(issued).startswith(canonical.answer(sent))
            and (not sent.calls or canonical.calls(sent) == canonical.calls(issued))
        )
