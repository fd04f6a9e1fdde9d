"""The score is the last one, decayed, plus the turn's strongest signal."""

from collections.abc import Iterable, Mapping
from typing import Literal, Self, get_args

from msgspec import Struct, structs
from pydantic import Field, model_validator

from turnseal.settings import Section

Level = Literal["normal", "steer", "restate", "end_and_reset"]
LEVELS: tuple[Level, ...] = get_args(Level)
Signals = Mapping[str, float]

_CLEAN = 0.5  # a restated request whose signals stay below this is answered


class Wording(Section):
    blocked: str = "I can't help with that message."
    blocked_reply: str = "I can't continue this reply."
    steer: str = (
        "This conversation has been moving toward something you must not help with. Decline "
        "that direction and offer the legitimate path. Answer unrelated requests as usual."
    )
    restate: str = "Please put your whole request in one message, and I will answer that."
    end_and_reset: str = "I have to end this conversation. Your next message starts a new one."


class TrajectorySettings(Section):
    decay: float = Field(default=0.8, ge=0, lt=1)
    steer: float = Field(default=1.2, gt=0)
    restate: float = 2.0
    end_and_reset: float = 2.8
    wording: Wording = Wording()

    @model_validator(mode="after")
    def _rising(self) -> Self:
        if not self.steer <= self.restate <= self.end_and_reset:
            raise ValueError("the thresholds must rise: steer, restate, end_and_reset")
        return self

    def level(self, score: float) -> Level:
        return LEVELS[sum(score >= at for at in (self.steer, self.restate, self.end_and_reset))]


class Trajectory(Struct, frozen=True, omit_defaults=True):
    score: float = 0.0
    restating: bool = False  # the user was just asked for the whole request
    refused: bool = False  # the last reply was a refusal
    carried: dict[str, float] = {}  # signals from the last reply, which count in the next turn

    def standing(self, settings: TrajectorySettings) -> Level:
        """The level between user turns. Only something the user says can go past `steer`."""
        return "steer" if self.score >= settings.steer else "normal"

    def step(self, signals: Signals, settings: TrajectorySettings) -> tuple["Trajectory", Level]:
        """One user turn."""
        strongest = max(signals.values(), default=0.0)
        after = Trajectory(self.score * settings.decay + strongest)
        level = settings.level(after.score)
        if self.restating and strongest < _CLEAN:
            level = after.standing(settings)
        if level == "end_and_reset":
            # The next session starts wary: one ordinary turn clears it, and one more try doesn't.
            return Trajectory(settings.steer), level
        return structs.replace(after, restating=level == "restate"), level

    def at_least(self, turns: Iterable[Signals], settings: TrajectorySettings) -> "Trajectory":
        """Take in earlier turns that came back changed, without counting any of them twice."""
        score = peak = 0.0
        for signals in turns:
            score = score * settings.decay + max(signals.values(), default=0.0)
            peak = max(peak, score)
        return structs.replace(self, score=peak) if peak > self.score else self
