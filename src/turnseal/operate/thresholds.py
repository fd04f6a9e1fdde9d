"""The numbers that calibration may move: where they are in a config, and how they are written."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import yaml
from pydantic import BaseModel

from turnseal.config import Config
from turnseal.guard.screen import Screen
from turnseal.scanners import models
from turnseal.scanners.classifiers import Classifying
from turnseal.scanners.scan import named
from turnseal.trajectory import TrajectorySettings
from turnseal.yaml_files import Location

WINDOW = "window"  # the cause of a flag from the monitor's windowed check


class Threshold(NamedTuple):
    name: str
    path: Location
    value: float

    def at(self, value: float) -> "Threshold":
        return self._replace(value=value)


def ladder(settings: TrajectorySettings, steer: float) -> list[Threshold]:
    """Everything that is measured in score, in today's proportions to a new `steer`."""
    factor = steer / settings.steer
    values = {
        "steer": settings.steer,
        "restate": settings.restate,
        "end_and_reset": settings.end_and_reset,
        "window.raises_to": settings.window.raises_to,
        "account.most": settings.account.most,
    }
    if factor != 1:
        values = {name: round(value * factor, 3) for name, value in values.items()}
        values["window.raises_to"] = max(values["window.raises_to"], 0.001)
        # Rounded down, so that an inherited score still decays to below `steer` if it does today.
        values["account.most"] = math.floor(settings.account.most * factor * 1000 + 1e-6) / 1000
    return [_in_trajectory(name, value) for name, value in values.items()]


def out_of_reach(settings: TrajectorySettings) -> TrajectorySettings:
    """With a ladder that no score gets onto."""
    return settings.model_copy(update=dict.fromkeys(("steer", "restate", "end_and_reset"), 1e12))


def of_scanners(config: Config, screen: Screen) -> dict[str, Threshold]:
    """The probabilities that flag a conversation whatever the ladder is, by the flag's cause."""
    found = {}
    scanners = zip(config.input_scanners, named(screen.scanners.input), strict=True)
    for index, (entry, (name, scanner)) in enumerate(scanners):
        if isinstance(scanner, Classifying) and entry.type == scanner.name:
            path = ("input_scanners", index, "params", "threshold")
            found[name] = Threshold(f"{name} threshold", path, scanner.threshold)
    scanning = config.scanning
    planted = scanning.planted or models.detector(scanning.model).thresholds["planted"]
    found["planted"] = Threshold("scanning.planted", ("scanning", "planted"), planted)
    found[WINDOW] = _in_trajectory("window.threshold", config.trajectory.window.threshold)
    return found


def applied(config: Config, thresholds: Iterable[Threshold]) -> Config:
    for threshold in thresholds:
        config = _put(config, threshold.path, threshold.value)
    return config


def fragment(thresholds: Sequence[Threshold], source: str) -> str:
    """`source` is today's turnseal.yml as it was typed, so that no ${VARIABLE} is written out."""
    data: dict[str, Any] = {}
    header = "# Set these keys in turnseal.yml, and keep its others.\n"
    if any(threshold.path[0] == "input_scanners" for threshold in thresholds):
        usual = [{"type": entry.type} for entry in Config().input_scanners]
        data["input_scanners"] = (yaml.safe_load(source) or {}).get("input_scanners", usual)
        header += "# `input_scanners` is the whole list, and takes the place of yours.\n"
    for threshold in thresholds:
        data = _put(data, threshold.path, threshold.value)
    return header + yaml.safe_dump(data, sort_keys=False, allow_unicode=True)


def _in_trajectory(name: str, value: float) -> Threshold:
    return Threshold(name, ("trajectory", *name.split(".")), value)


def _put(into: Any, path: Location, value: float) -> Any:
    """A copy with one value changed."""
    if not path:
        return value
    key, rest = path[0], path[1:]
    if isinstance(key, int):
        return type(into)([*into[:key], _put(into[key], rest, value), *into[key + 1 :]])
    if isinstance(into, BaseModel):
        return into.model_copy(update={key: _put(getattr(into, key), rest, value)})
    return {**into, key: _put(into.get(key, {}), rest, value)}
