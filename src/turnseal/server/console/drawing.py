"""The geometry of the console's charts. The templates draw it."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from turnseal.guard.browsing import Lineage
from turnseal.guard.overview import Overview
from turnseal.guard.timeline import Step
from turnseal.trajectory import LEVELS, TrajectorySettings

_LEFT, _RIGHT, _TOP, _BOTTOM = 44, 516, 10, 150
_STACKS = {"turns": LEVELS, "calls": ("allow", "approval", "deny")}
_NODE, _GAP = (196, 74), (52, 14)


class Bar(NamedTuple):
    x: float
    y: float
    width: float
    height: float
    label: str
    hour: int
    amount: int


class Columns(NamedTuple):
    labels: Sequence[str]
    bars: list[Bar]
    grid: list[tuple[float, int]]
    hours: list[tuple[float, int]]


class Point(NamedTuple):
    x: float
    y: float
    number: int
    seq: int
    score: float
    level: str
    stopped: bool


class Plot(NamedTuple):
    points: list[Point]
    thresholds: list[tuple[float, str]]


class Graph(NamedTuple):
    width: int
    height: int
    nodes: dict[str, tuple[float, float]]
    edges: list[str]


def columns(counted: Overview, name: str) -> Columns:
    most = max(2, *(counts[name].total() for counts in counted.hours.values()))
    unit = 10 ** math.floor(math.log10(most / 2))
    top = 2 * math.ceil(most / 2 / unit) * unit
    width, bars, hours = (_RIGHT - _LEFT) / len(counted.hours), [], []
    for index, (hour, counts) in enumerate(counted.hours.items()):
        x, below = _LEFT + index * width, 0
        for label in filter(counts[name].get, _STACKS[name]):
            amount = counts[name][label]
            y = _height(below + amount, top)
            bars.append(
                Bar(x + width / 8, y, width * 0.75, _height(below, top) - y, label, hour, amount)
            )
            below += amount
        if hour % (6 * 3600 if len(counted.hours) <= 24 else 86400) == 0:
            hours.append((x + width / 2, hour))
    return Columns(_STACKS[name], bars, [(_height(n, top), n) for n in (0, top // 2, top)], hours)


def risk(steps: Sequence[Step], ladder: TrajectorySettings) -> Plot:
    turns = [step for step in steps if "number" in step.event.detail]
    top = 1.1 * max([ladder.end_and_reset, *(step.event.detail["score"] for step in turns)])
    points = []
    for index, step in enumerate(turns):
        detail, x = step.event.detail, 20 + (_RIGHT - 110) * (index + 0.5) / len(turns)
        stopped = any(call["decision"] != "allow" for call in step.calls)
        place = round(x, 1), _height(detail["score"], top), detail["number"], step.event.seq
        points.append(Point(*place, detail["score"], detail["level"], stopped))
    return Plot(points, [(_height(getattr(ladder, level), top), level) for level in LEVELS[1:]])


def graph(lineage: Lineage) -> Graph:
    """A column for each generation, with the oldest on the left."""
    (width, height), across, down = _NODE, _NODE[0] + _GAP[0], _NODE[1] + _GAP[1]
    rows = max(map(len, lineage.generations))
    nodes = {
        id: (2.0 + column * across, 2 + (row + (rows - len(ids)) / 2) * down)
        for column, ids in enumerate(lineage.generations)
        for row, id in enumerate(ids)
    }
    edges = []
    for parent, child in lineage.edges:
        (x, y), (to_x, to_y) = nodes[parent], nodes[child]
        x, y, to_y, bend = x + width, y + height / 2, to_y + height / 2, _GAP[0] / 2
        edges.append(f"M{x} {y} C{x + bend} {y} {to_x - bend} {to_y} {to_x - 2} {to_y}")
    return Graph(
        len(lineage.generations) * across - _GAP[0] + 4, rows * down - _GAP[1] + 4, nodes, edges
    )


def _height(value: float, top: float) -> float:
    return round(_BOTTOM - (_BOTTOM - _TOP) * value / top, 1)
