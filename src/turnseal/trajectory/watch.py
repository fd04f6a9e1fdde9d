"""The monitor alone, for one conversation that the application holds."""

from collections import deque
from collections.abc import Mapping
from typing import Any

from msgspec import Struct

from turnseal import yaml_files
from turnseal.errors import ConfigError, InvalidInput
from turnseal.scanners import HarmfulIntent, PromptInjection, models
from turnseal.trajectory.deployment import Limits
from turnseal.trajectory.evidence import REMEMBERED, Reader
from turnseal.trajectory.score import Trajectory
from turnseal.trajectory.settings import Level, TrajectorySettings
from turnseal.trajectory.window import as_filter


class Step(Struct, frozen=True):
    level: Level
    score: float
    signals: dict[str, float]
    doubtful: bool = False  # a guard model would be asked


class Monitor:
    """It only reports: acting on a level is up to you. `settings` are those of `trajectory`."""

    def __init__(self, settings: Mapping[str, Any] | None = None, *, tools: Limits | None = None):
        self._settings = yaml_files.validate(TrajectorySettings, dict(settings or {}), "Monitor")
        if self._settings.guard_model:
            raise ConfigError("A guard model needs a Guard. Here, use `window.scorer`.")
        if not isinstance(tools, Mapping | None):
            raise ConfigError("`tools` gives each gated tool's limit, or None: {'refund': 200}.")
        scanners = [PromptInjection(), HarmfulIntent()]
        self._reader = Reader(self._settings, models.detector(), tools or {}, as_filter(scanners))
        self._earlier = deque[str](maxlen=REMEMBERED)
        self._state = Trajectory()

    def user(self, text: str) -> Step:
        if not isinstance(text, str):
            raise InvalidInput(f"A turn is a string, not {type(text).__name__}.")
        if not text.strip():
            return Step(self._state.standing(self._settings), self._state.score, {})
        signals, doubtful = self._reader.turn(text, [*self._earlier], self._state)
        after, level = self._state.step(signals, self._settings)
        self._earlier.append(text)
        if level in ("restate", "end_and_reset"):
            self._earlier.clear()
        self._state = after.reset(self._settings) if level == "end_and_reset" else after
        return Step(level, after.score, signals, doubtful)

    def assistant(self, text: str | None) -> None:
        carried, refused = self._reader.reply(text or "")
        self._state = self._state.after_reply(carried, refused=refused)
