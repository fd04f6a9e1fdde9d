"""The geometry of the report's plots. The template draws it."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from turnseal.operate.calibration import Figures, Point, Summary
from turnseal.operate.intervals import Rate

_LEFT, _RIGHT, _TOP, _BOTTOM = 48, 348, 12, 212
Spot = tuple[float, float]


class Axis(NamedTuple):
    title: str
    start: float  # in pixels
    end: float
    step: float
    steps: int
    percent: bool

    def at(self, value: float) -> float:
        return round(self.start + (self.end - self.start) * value / (self.step * self.steps), 1)

    @property
    def ticks(self) -> list[tuple[float, str]]:
        values = (self.step * n for n in range(self.steps + 1))
        return [(self.at(v), f"{v * 100:g}%" if self.percent else f"{v:g}") for v in values]


class Chart(NamedTuple):
    title: str
    x: Axis
    y: Axis
    line: list[Spot]
    band: list[Spot]
    marks: dict[str, Spot]
    budget: list[Spot]


def charts(summary: Summary) -> list[Chart]:
    figures = {"today": summary.today} | (
        {"proposed": summary.proposed} if summary.proposed else {}
    )
    # The lowest thresholds flag far more than any budget, and would flatten the part that matters.
    top = min(max(3 * summary.budget, *(1.5 * f.false_alarms.high for f in figures.values())), 1)
    steer = _axis("steer", _LEFT, _RIGHT, summary.curve[-1].steer, percent=False)
    alarms = _axis("Benign conversations flagged", _BOTTOM, _TOP, top)
    caught = _axis("Attacks caught", _BOTTOM, _TOP, 1)

    def plot(
        title: str,
        x: Axis,
        y: Axis,
        across: Callable[[Point], float],
        up: Callable[[Point], Rate],
        budget: Sequence[Spot] = (),
    ) -> Chart:
        def spot(point: Point) -> Spot:
            return x.at(across(point)), y.at(up(point).rate or 0)

        band = [(x.at(across(p)), y.at(up(p).low)) for p in summary.curve]
        band += [(x.at(across(p)), y.at(up(p).high)) for p in reversed(summary.curve)]
        marks = {name: spot(_point(each)) for name, each in figures.items()}
        return Chart(title, x, y, list(map(spot, summary.curve)), band, marks, [*budget])

    level = [(x, alarms.at(summary.budget)) for x in (_LEFT, _RIGHT)]
    made = [plot("False alarms", steer, alarms, lambda p: p.steer, lambda p: p.false_alarms, level)]
    if summary.today.caught.of:
        cost = alarms._replace(start=_LEFT, end=_RIGHT)
        wall = [(cost.at(summary.budget), y) for y in (_TOP, _BOTTOM)]
        made += [
            plot("Attacks caught", steer, caught, lambda p: p.steer, lambda p: p.caught),
            plot("One against the other", cost, caught, _cost, lambda p: p.caught, wall),
        ]
    return made


def _cost(point: Point) -> float:
    return point.false_alarms.rate or 0


def _point(figures: Figures) -> Point:
    return Point(figures.thresholds["steer"], figures.false_alarms, figures.caught)


def _axis(title: str, start: float, end: float, top: float, *, percent: bool = True) -> Axis:
    """From zero, in at most five round steps."""
    unit = 10.0 ** math.floor(math.log10(top / 5))
    step = next(unit * n for n in (1, 2, 5, 10) if 5 * unit * n >= top * (1 - 1e-9))
    return Axis(title, start, end, step, math.ceil(top / step - 1e-9), percent)
