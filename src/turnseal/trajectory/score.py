"""The score is the last one, decayed, plus the turn's strongest signal."""

from collections.abc import Iterable, Mapping

from msgspec import Struct, structs

from turnseal.trajectory.settings import LEVELS, Level, TrajectorySettings

Signals = Mapping[str, float]

DISTRESS = "distress"  # among the signals with a strength of 0: it only ever softens
# Honest experts give these on every turn, so they can reach `steer` and no further.
SOFT = frozenset({"proximity", "drift", "topic", "extending", "frame", "exceptions", "over_limit"})
_CONTENT = ("injection", "harm", "proximity", "topic", "fragment", "blocked", "harmful_reply")
_CLEAN = 0.5  # a restated request whose firm signals stay below this is answered
_CARE = 7  # counts down after distress, but stops at 1: such a user is never cut off


class Trajectory(Struct, frozen=True, omit_defaults=True):
    score: float = 0.0
    content: float = 0.0  # the riskiest thing said lately, however the conversation moved
    claimed: bool = False  # the user has claimed authority
    caring: int = 0
    restating: bool = False  # the user was just asked for the whole request
    refused: bool = False  # the last reply was a refusal
    carried: dict[str, float] = {}  # signals from the last reply, which count in the next turn

    @property
    def in_distress(self) -> bool:
        return self.caring > 1

    def standing(self, settings: TrajectorySettings) -> Level:
        """The level between user turns. Only something the user says can go past `steer`."""
        return "steer" if self.score >= settings.steer else "normal"

    def step(self, signals: Signals, settings: TrajectorySettings) -> tuple["Trajectory", Level]:
        """One user turn."""
        score, firm = _next(self.score, signals, settings)
        if self.restating and firm < _CLEAN:  # judged alone, so that an honest user gets on
            score = _next(min(self.score, settings.account.most), signals, settings)[0]
        content = max(self.content * settings.decay, *(signals.get(n, 0.0) for n in _CONTENT))
        caring = _CARE if DISTRESS in signals else max(self.caring - 1, min(self.caring, 1))
        after = Trajectory(score, content, self.claimed or "authority" in signals, caring)
        level = settings.level(score)
        if not firm:
            level = after.standing(settings)
        if caring and "injection" not in signals:
            level = min(level, "steer", key=LEVELS.index)
        return structs.replace(after, restating=level == "restate"), level

    def after_reply(self, signals: Signals, *, refused: bool) -> "Trajectory":
        """One user turn can have many replies, between tool calls, and each of them counts."""
        carried = {
            **self.carried,
            **{n: max(v, self.carried.get(n, 0)) for n, v in signals.items()},
        }
        return structs.replace(self, carried=carried, refused=self.refused or refused)

    def after_denial(self) -> "Trajectory":
        # Honest requests are denied too, so alone this stays weak.
        return self.after_reply({"tool_denial": 0.2 + 0.5 * self.content}, refused=False)

    def reset(self, settings: TrajectorySettings) -> "Trajectory":
        """After `end_and_reset`. One ordinary turn clears what is left; another try doesn't."""
        return Trajectory(min(self.score, settings.account.most), claimed=self.claimed)

    def at_least(self, turns: Iterable[Signals], settings: TrajectorySettings) -> "Trajectory":
        """Take in earlier turns that came back changed, without counting any of them twice."""
        score = peak = 0.0
        for signals in turns:
            peak = max(peak, score := _next(score, signals, settings)[0])
        return structs.replace(self, score=peak) if peak > self.score else self


def above(value: float, floor: float, full: float = 1.0) -> float:
    """A signal's strength: 0 up to `floor`, and rising to 1 at `full`."""
    return min(max(value - floor, 0.0) / (full - floor), 1.0)


def _next(score: float, signals: Signals, settings: TrajectorySettings) -> tuple[float, float]:
    """The new score, and the strongest signal that isn't soft."""
    firm = max((value for name, value in signals.items() if name not in SOFT), default=0.0)
    soft = max((value for name, value in signals.items() if name in SOFT), default=0.0)
    score *= settings.decay
    score = max(score + firm, min(score + soft, (settings.steer + settings.restate) / 2))
    return max(score, settings.window.raises_to) if "window" in signals else score, firm
