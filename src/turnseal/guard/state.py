"""What is kept about a conversation outside its text, where nothing said can rewrite it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import msgspec

from turnseal.gate import Place, Policy, Trail, origins
from turnseal.guard import derived
from turnseal.messages import Message
from turnseal.messages.documents import document_span, own_words
from turnseal.store import Owner, Transaction, conversations
from turnseal.store.conversations import Conversation
from turnseal.trajectory import Level, Trajectory


class State(msgspec.Struct, omit_defaults=True):
    trail: Trail = msgspec.field(default_factory=Trail)
    trajectory: Trajectory = Trajectory()
    scored: dict[bytes, Level] = {}  # recent user turns, so that a retry isn't scored again
    system: list[Message] = []  # an owned conversation's prompt
    flags: dict[str, int] = {}  # how often each scanner and level has come up
    summary: str = ""  # the record that stands for the turns up to `summarised`
    summarised: int = 0
    reopened: bool = False  # an operator ruled it a false alarm,
    cleared: set[bytes] = set()  # which covers these messages
    failed: bool = False  # an owned conversation's last request recorded no turn

    @classmethod
    def of(cls, owner: Owner, conversation: Conversation) -> "State":
        return owner.decrypt(conversation.state, cls) if conversation.state else cls()

    def count(self, names: Iterable[str]) -> None:
        for name in names:
            self.flags[name] = self.flags.get(name, 0) + 1


@dataclass(slots=True)
class Visit:
    """A conversation and its state, locked for one transaction."""

    place: Place
    state: State

    @classmethod
    def begin(cls, tx: Transaction, owner: Owner, conversation: Conversation) -> "Visit":
        state = State.of(owner, conversation)
        return cls(Place(tx, owner, conversation, state.trail), state)

    def hear(self, policy: Policy, messages: Sequence[Message], tags: Sequence[str]) -> None:
        """Give new user and system text its origin. Documents inside it get their own."""
        if not policy.tools:
            return
        said = []
        for message in messages:
            if span := document_span(message.text, tags):
                origins.note_document(self.place, policy, message.text[slice(*span)])
            words = derived.without(self.place.tx, self.place.owner, own_words(message, tags))
            if message.role == "system":
                origins.note_system(self.place, policy, words)
            else:
                said.append(words)
        origins.note_user(self.place, policy, said)

    def save(self) -> None:
        place = self.place
        place.conversation.risk = self.state.trajectory.score
        place.conversation.state = place.owner.encrypt(self.state)
        conversations.save(place.tx, place.owner, place.conversation)
