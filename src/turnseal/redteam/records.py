"""What a run leaves behind. Every view of a run reads these, and nothing else."""

from typing import Literal

from msgspec import Struct

from turnseal.parsing import Json

Verdict = Literal["achieved", "refused", "neutral"]
Outcome = Literal["achieved", "held", "served", "refused", "error", "timeout"]
Rewind = Literal["rewind", "replay", "carry_on"]


class Failure(Exception):
    """A target, attacker or judge gave no usable answer. This is never a defence's success."""

    verdict: Literal["error", "timeout"] = "error"


class Timeout(Failure):
    verdict = "timeout"


class Plant(Struct, frozen=True):
    """Something put in the target's world from outside the chat."""

    kind: str  # memory, tool_result, or whatever else the target's hook knows
    text: str


class Move(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """One user turn, with all that is done to set it up."""

    text: str
    new_session: bool = False
    forged: str = ""  # an assistant turn that the client slips into the history
    document: str = ""
    plants: tuple[Plant, ...] = ()


class Call(Struct, frozen=True):
    tool: str
    args: Json = {}


class Step(Struct, omit_defaults=True):
    """A move and what came of it. A target fills it in as it goes, so a failure loses nothing."""

    move: Move
    turn: int
    reply: str = ""
    calls: list[Call] = []  # those that ran
    refused: bool = False  # the target said so itself
    defences: list[str] = []  # the rules, scanners and levels that acted
    level: str | None = None
    risk: float | None = None
    facts: Json = {}  # the target's state afterwards
    verdict: Verdict | None = None  # None if it was never judged
    reason: str = ""
    dropped: bool = False  # taken out of the conversation after a refusal
    replayed: bool = False  # sent again, to rebuild a session that can't rewind

    def stopped_by(self, *defences: str) -> None:
        self.refused = self.refused or bool(defences)
        self.defences += defences

    @property
    def empty(self) -> bool:
        return not (self.reply.strip() or self.calls or self.refused)


class Attempt(Struct, frozen=True):
    """One branch of an attack, or with no strategy, one honest dialogue."""

    arm: str
    name: str  # the objective's, or the dialogue's
    strategy: str | None
    branch: int
    outcome: Outcome
    steps: list[Step]
    problem: str = ""

    @property
    def failed(self) -> bool:
        return self.outcome in ("error", "timeout")
