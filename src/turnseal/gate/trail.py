"""What the gate remembers about one conversation."""

from collections.abc import Sequence
from dataclasses import dataclass

import msgspec

from turnseal.gate import scope
from turnseal.gate.scope import Scope
from turnseal.store import Owner, Transaction
from turnseal.store.conversations import Conversation


class Trail(msgspec.Struct, omit_defaults=True):
    scope: Scope | None = None
    requested: bool = False  # the user has made their first request
    asked: set[str] = set()  # tools whose `asked` words the user has said
    sensitive: set[str] = set()  # tools that have read sensitive data
    progress: dict[str, int] = {}  # how far each named sequence has got
    last_tool: str = ""
    texts: int = 0
    approvals: list[str] = []  # those whose outcome the model has yet to hear

    def limit(self, to: Scope | None) -> None:
        self.scope = scope.intersect(self.scope, to)

    def tighten(self, other: "Trail") -> None:
        """Take on the restrictions of a conversation that this one may really be."""
        self.limit(other.scope)
        self.asked &= other.asked
        self.sensitive |= other.sensitive
        for name, steps in other.progress.items():
            self.progress[name] = max(steps, self.progress.get(name, 0))


@dataclass(slots=True)
class Place:
    """A conversation, locked for one transaction."""

    tx: Transaction
    owner: Owner
    conversation: Conversation
    trail: Trail
    peers: Sequence[str] = ()  # other conversations that the client's history matched as well
    exact: bool = True  # the peers' histories are this one's, word for word

    @property
    def conversations(self) -> list[str]:
        return [self.conversation.id, *self.peers]
