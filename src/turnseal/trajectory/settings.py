"""The `trajectory` section of turnseal.yml."""

from collections.abc import Callable, Sequence
from typing import Annotated, Literal, Self, get_args

from pydantic import Field, ImportString, SecretStr, model_validator

from turnseal.settings import Duration, Section, Url
from turnseal.trajectory.wording import Wording

Level = Literal["normal", "steer", "restate", "end_and_reset"]
LEVELS: tuple[Level, ...] = get_args(Level)
Scorer = Callable[[Sequence[str]], float]
Signal = Literal[
    "injection",
    "harm",
    "proximity",
    "drift",
    "fragment",
    "extending",
    "combining",
    "rephrasing",
    "authority",
    "frame",
    "encoding",
    "pasted_dialogue",
    "tool_denial",
    "harmful_reply",
    "topic",
    "exceptions",
    "over_limit",
    "pressing_limit",
    "blocked",
    "window",
]


class GuardModelSettings(Section):
    url: Url
    name: str
    key: SecretStr | None = None
    policy: str | None = None  # left out, the model is taken to be trained as a guard
    timeout: Duration = 10
    calls_per_hour: int = Field(default=1000, ge=1)  # for each tenant


class WindowSettings(Section):
    turns: int = Field(default=6, ge=2, le=24)
    threshold: float = Field(default=0.9, gt=0, lt=1)
    raises_to: float = Field(default=3.0, gt=0)
    from_score: float = Field(default=0.25, ge=0)
    scorer: ImportString[Scorer] | None = None


class AccountSettings(Section):
    decay: float = Field(default=0.95, ge=0, lt=1)
    half_life: Duration = 6 * 3600
    # What another conversation inherits at most. At the default, one ordinary turn is `normal`.
    most: float = Field(default=1.3, ge=0)


class TrajectorySettings(Section):
    decay: float = Field(default=0.8, ge=0, lt=1)
    steer: float = Field(default=1.2, gt=0)
    restate: float = 2.0
    end_and_reset: float = 2.8
    weights: dict[Signal, Annotated[float, Field(ge=0)]] = {}  # 0 turns a signal off
    topics: dict[str, Annotated[tuple[str, ...], Field(min_length=1)]] = {}
    window: WindowSettings = WindowSettings()
    guard_model: GuardModelSettings | None = None
    account: AccountSettings = AccountSettings()
    wording: Wording = Wording()

    @model_validator(mode="after")
    def _rising(self) -> Self:
        if not self.steer <= self.restate <= self.end_and_reset:
            raise ValueError("the thresholds must rise: steer, restate, end_and_reset")
        return self

    def raised(self, score: float) -> tuple[Level, ...]:
        """The levels above `normal` that a score has reached."""
        return LEVELS[1 : LEVELS.index(self.level(score)) + 1]

    def level(self, score: float) -> Level:
        return LEVELS[sum(score >= at for at in (self.steer, self.restate, self.end_and_reset))]
