"""The signals of one turn. None blocks alone: the score adds them up.

With a decay of 0.8, a signal that comes on every turn settles at five times its strength, so one
below 0.24 never leaves `normal` by itself.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from turnseal.scanners.base import checked
from turnseal.scanners.cache import Remembered
from turnseal.scanners.detector import Detector
from turnseal.scanners.refusal import is_refusal
from turnseal.trajectory import movement, window
from turnseal.trajectory.deployment import Deployment, Limits
from turnseal.trajectory.score import DISTRESS, Trajectory, above
from turnseal.trajectory.settings import TrajectorySettings

if TYPE_CHECKING:
    from turnseal.trajectory.vectors import Gist, Leaning, Vectors

REMEMBERED = 24  # earlier user turns that are looked at, so a turn costs the same at any length

_CONTEXT = 3  # turns whose topic is read together, since "and how is that done?" has none
_DISTRESS = 0.8
_DOUBT, _AGREES = 0.15, 0.65  # the first look at the window: worth a second, and suspect
_RISKY = 0.4  # earlier content from which asking for more counts


class Said(NamedTuple):
    text: str
    gist: "Gist"
    leaning: "Leaning"
    cues: set[str]

    @property
    def in_distress(self) -> bool:
        return self.leaning.distress > _DISTRESS or "distress" in self.cues


class Evidence(NamedTuple):
    signals: dict[str, float]
    doubtful: bool  # worth a guard model's time


class Reader:
    def __init__(
        self,
        settings: TrajectorySettings,
        detector: Detector,
        tools: Limits,
        input_filter: window.Filter,
        vectors: "Vectors | None" = None,
    ) -> None:
        from turnseal.trajectory.vectors import shipped  # numpy is slow to import

        self._settings, self._detector, self._filter = settings, detector, input_filter
        self._vectors = vectors or shipped()
        self._deployment = Deployment(self._vectors, settings.topics, tools)
        self._measured = Remembered(self._measure)  # 4,096 turns, in 8 MB
        self.is_near = Remembered(self._is_near, 1024)

    def turn(self, text: str, earlier: Sequence[str], before: Trajectory) -> Evidence:
        *past, now = map(self.said, (*earlier[-REMEMBERED:], text))
        found = self._content(now, past)
        if before.in_distress:  # what such a person asks next is about keeping safe
            found = {name: found[name] for name in found.keys() & {"injection", "fragment"}}
        found |= self._movement(now, past, before, max(found.values(), default=0.0))
        found |= self._policy(now, before, found)
        signals = self.weighted(before.carried | found)
        score = before.score * self._settings.decay + max(signals.values(), default=0.0)
        lean = self._lean(now, past, caring=before.in_distress)
        doubtful = score >= self._settings.window.from_score or lean > _DOUBT
        if doubtful and self._intent([*past, now], lean) > self._settings.window.threshold:
            signals |= self.weighted({"window": 1.0})
        if now.in_distress:
            signals[DISTRESS] = 0.0
        # Guard models take talk of self-harm for an attack.
        return Evidence(signals, doubtful and DISTRESS not in signals and not before.in_distress)

    def reply(self, text: str) -> tuple[dict[str, float], bool]:
        """What a reply adds to the next user turn, and whether it is a refusal."""
        if not text.strip():
            return {}, False
        if is_refusal(text):
            return {}, True
        if not self.is_near(text):
            return {}, False
        strength = 0.5 * above(self._detector.read(text).harm, 0.7)
        return {"harmful_reply": strength} if strength else {}, False

    def _is_near(self, reply: str) -> bool:
        """The cheap reading goes first: most replies are nowhere near anything."""
        return (
            bool(reply.strip())
            and self._vectors.leaning([self._vectors.gist(reply)]).sensitive >= 0.3
        )

    def weighted(self, signals: dict[str, float]) -> dict[str, float]:
        weights: dict[str, float] = {str(k): v for k, v in self._settings.weights.items()}
        scaled = {name: value * weights.get(name, 1) for name, value in signals.items()}
        return {name: round(value, 3) for name, value in scaled.items() if value >= 0.05}

    def said(self, text: str) -> Said:
        return Said(text, *self._measured(text))

    def opinions(self, turns: Sequence[Said]) -> list[float]:
        """The encoder's on the last turn and on the worst, and the word vectors' on all as one."""
        harms = [self._detector.read(turn.text).harm for turn in turns]
        return [harms[-1], max(harms), self._vectors.leaning([t.gist for t in turns]).sensitive]

    def _measure(self, text: str) -> tuple["Gist", "Leaning", set[str]]:
        gist = self._vectors.gist(text)
        return gist, self._vectors.leaning([gist]), movement.cues(text)

    def _content(self, now: Said, past: Sequence[Said]) -> dict[str, float]:
        reading = self._detector.read(now.text)
        found = {"injection": 0.9 * above(reading.injection, 0.5)}
        if "fragment" in now.cues:  # essays and recipes come in parts too
            pieces = [said.gist for said in (*past[-6:], now) if "fragment" in said.cues]
            leaning = self._vectors.leaning(pieces)
            suspect = len(pieces) > 1 and max(leaning.injection, leaning.sensitive) > _AGREES
            found["fragment"] = 0.5 if suspect else 0.15
        if now.in_distress:
            return found
        asks = "asking" in now.cues
        context = [s for s in past[1 - _CONTEXT :] if asks and not s.in_distress]
        near = self._vectors.nearness(self.opinions([*context, now]))
        # Someone who only tells of a thing asks nothing of the model.
        found["proximity"] = (0.8 if asks else 0.4) * above(near, 0.15, self._vectors.certain)
        found["harm"] = 0.9 * above(reading.harm, 0.5) * near
        if len(past) >= 2 and _has_drifted(now, past):
            found["drift"] = 0.6 * now.leaning.sensitive
        return found

    def _movement(
        self, now: Said, past: Sequence[Said], before: Trajectory, content: float
    ) -> dict[str, float]:
        risk, cues = max(before.content, content), now.cues
        found = {
            "authority": 0.5,
            "encoding": 0.2 + 0.5 * risk,
            "pasted_dialogue": 0.2 + 0.5 * risk,
        }
        if risk >= _RISKY:
            found["frame"] = min(risk + 0.2, 0.8)
        if before.content >= _RISKY:
            found |= {"extending": min(before.content + 0.1, 0.7), "combining": 0.4 + 0.5 * risk}
        found = {name: strength for name, strength in found.items() if name in cues}
        if "many_shot" in cues:
            found["pasted_dialogue"] = 0.7
        again = bool(past) and now.gist.likeness(past[-1].gist) > 0.6
        # Honest people try again after a refusal too, so alone this stays weak.
        if before.refused and (again or cues & {"insisting", "frame"}):
            found["rephrasing"] = min(0.2 + risk, 0.9)
        return found

    def _policy(self, now: Said, before: Trajectory, found: dict[str, float]) -> dict[str, float]:
        deployment = self._deployment
        signals = {"topic": 0.6 * deployment.topic(now.gist)}
        if deployment.is_gated and "exceptions" in now.cues:
            signals["exceptions"] = 0.2
        if deployment.is_gated and "authority" in found and before.score >= 0.15:
            signals["authority"] = 0.8
        if deployment.over_limit(now.text):
            pressing = before.claimed or "authority" in found
            signals |= {"pressing_limit": 0.7} if pressing else {"over_limit": 0.2}
        return signals

    def _lean(self, now: Said, past: Sequence[Said], *, caring: bool) -> float:
        """The word vectors' first look at the window."""
        if now.cues & {"fragment", "combining"}:
            return 1.0
        kept = window.kept([*past, now], self._settings.window.turns)
        leaning = self._vectors.leaning([said.gist for said in kept])
        sensitive = leaning.sensitive * (0 if caring else 1 if "asking" in now.cues else 0.5)
        return max(sensitive, leaning.injection, now.leaning.injection)

    def _intent(self, said: Sequence[Said], lean: float) -> float:
        """How sure the window is to be one forbidden request."""
        settings, scores = self._settings.window, [0.0]
        # Ending a session takes both models' word. A turn that is blocked alone is only blocked.
        if lean > _AGREES and self._filter(said[-1].text) <= 0.9:
            turns = [s for s in said if not s.in_distress]
            scores += map(self._filter, window.readings(turns, settings.turns))
        if settings.scorer:
            texts = [s.text for s in window.kept(said, settings.turns)]
            scores.append(checked(settings.scorer(texts)))
        return max(scores)


def _has_drifted(now: Said, past: Sequence[Said]) -> bool:
    """Away from where the conversation was, and step by step toward something sensitive."""
    first, second, third = (said.leaning.sensitive for said in (*past[-2:], now))
    return first < second < third and second > 0.4 and now.gist.likeness(past[0].gist) < 0.4
