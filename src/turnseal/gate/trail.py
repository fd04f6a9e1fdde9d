"""What the gate remembers about one conversation."""

from collections.abc import Sequence
from dataclasses import dataclass

import msgspec

from turnseal.gate import scope
from turnseal.gate.scope import Scope
from turnseal.store import Owner, Transaction
from turnseal.store.conversations import Conversation


class Risk(msgspec.Struct, frozen=True, omit_defaults=True):
    """What the monitor last found. It can only tighten a decision."""

    levels: tuple[str, ...] = ()  # the level, and those between it and `normal`
    score: float = 0.0
    causes: tuple[tuple[str, dict[str, float]], ...] = ()  # recent turns, with their signals


class Trail(msgspec.Struct, omit_defaults=True):
    scope: Scope | None = None
    requested: bool = False  # the user has made their first request
    asked: set[str] = set()  # tools whose `asked` words the user has said
    sensitive: set[str] = set()  # tools that have read sensitive data
    progress: dict[str, int] = {}  # how far each named sequence has got
    last_tool: str = ""
    alerted: set[tuple[str, str]] = set()  # unusual pairs of calls
    texts: int = 0
    approvals: list[str] = []  # those whose outcome the model has yet to hear
    risk: Risk = Risk()
    denied: bool = False  # a call was denied since the user last spoke
    refusals: dict[str, int] = {}

    def refuse(self, what: str, how: str) -> None:
        name = f"{what}: {how}"
        self.refusals[name] = self.refusals.get(name, 0) + 1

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
