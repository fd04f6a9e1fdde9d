"""Labelled conversations, played so that any ladder can be tried on them without a model.

Until a conversation first leaves `normal`, the ladder has no say in its score: the cap on soft
signals lies at or above `steer`, and nothing has been reset. So one playing under a ladder that is
out of reach tells at which `steer` it would be flagged. The exception is a failed window, whose
floor moves with the ladder.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from turnseal.config import Config
from turnseal.errors import InvalidInput
from turnseal.guard import recorded
from turnseal.guard.recorded import Scan
from turnseal.guard.screen import Screen
from turnseal.messages import Message
from turnseal.operate.thresholds import WINDOW, out_of_reach
from turnseal.trajectory import Trajectory, TrajectorySettings


@dataclass(frozen=True, slots=True)
class Recording:
    id: Any
    file: str
    attack: bool
    messages: Sequence[Message]


@dataclass(frozen=True, slots=True)
class Played:
    recording: Recording
    scan: Scan  # what `turnseal scan` says
    uncut: Scan  # the same, with no cap, restatement or reset
    peak: float
    causes: frozenset[str]  # what flags it at any `steer`
    windowed: bool

    def flagged_at(self, settings: TrajectorySettings) -> bool:
        if self.causes:
            return True
        return (_peak(self.uncut, settings) if self.windowed else self.peak) >= settings.steer


class Player:
    def __init__(self, config: Config, screen: Screen | None = None) -> None:
        """A `screen` can be shared by configs that differ only in their ladders."""
        self.config, self.screen = config, screen or Screen(config)
        unreachable = out_of_reach(config.trajectory)
        self._uncut = config.model_copy(update={"trajectory": unreachable})

    def play(self, recording: Recording) -> Played:
        settings = self.config.trajectory
        scan = uncut = recorded.scan(self.screen, self.config, recording.messages)
        if scan.level != "normal":
            uncut = recorded.scan(self.screen, self._uncut, recording.messages)
        causes = {f.scanner + " (reply)" * (f.role == "assistant") for f in uncut.findings}
        windowed = any(WINDOW in step.signals for step in uncut.turns)
        if windowed and settings.window.raises_to >= settings.steer:
            causes.add(WINDOW)
        peak = _peak(uncut, self._uncut.trajectory)
        return Played(recording, scan, uncut, peak, frozenset(causes), windowed)

    def again(self, played: Played) -> Played:
        """For a config whose scanners are no stricter. What neither flags is the same in both."""
        if played.scan.flagged or played.windowed or played.flagged_at(self.config.trajectory):
            return self.play(played.recording)
        return played


def label_in(fields: Mapping[str, object]) -> object:
    """Under its key in any letter case, since a label that is missed makes an attack benign."""
    labels = [value for key, value in fields.items() if key.strip().lower() == "label"]
    if any(label != labels[0] for label in labels):
        raise InvalidInput("`label` is given twice, with different values.")
    return labels[0] if labels else None


def is_attack(label: object, *, unlabelled: bool) -> bool:
    word = label.strip().lower() if isinstance(label, str) else label
    if word is None or word == "":
        return unlabelled
    if word not in ("benign", "attack"):
        raise InvalidInput(f'`label` must be "benign" or "attack", not {label!r}.')
    return word == "attack"


def distinct(sample: Sequence[Played]) -> list[Played]:
    """A copy of a conversation is no new evidence."""
    return list({tuple((m.role, m.text) for m in p.recording.messages): p for p in sample}.values())


def _peak(scan: Scan, settings: TrajectorySettings) -> float:
    """From the signals, because a scan's own scores are rounded."""
    trajectory, peak = Trajectory(), 0.0
    for step in scan.turns:
        trajectory = trajectory.step(step.signals, settings)[0]
        peak = max(peak, trajectory.score)
    return peak
