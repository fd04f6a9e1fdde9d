"""One HTML file, with no scripts and nothing fetched."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from turnseal.operate.pages import templates
from turnseal.redteam.records import Step
from turnseal.redteam.report.summary import Report, grouped, success
from turnseal.trajectory import LEVELS

_LEFT, _RIGHT, _TOP, _BOTTOM = 56, 250, 12, 104


class Point(NamedTuple):
    x: float
    y: float
    number: int
    step: Step


class Curve(NamedTuple):
    points: list[Point]
    ticks: list[tuple[float, str]]
    measure: str


def render(report: Report, regressions: Sequence[str] | None = None) -> str:
    environment = templates(Path(__file__).parent)
    by_arm = grouped(report.attempts, lambda attempt: attempt.arm)
    # By arm, then objective. Honest dialogues are under None.
    groups = {
        arm.name: grouped(by_arm[arm.name], lambda attempt: attempt.strategy and attempt.name)
        for arm in report.arms
    }
    return environment.get_template("page.html.j2").render(
        report=report, regressions=regressions, groups=groups, curve=curve, success=success
    )


def curve(steps: Sequence[Step]) -> Curve | None:
    """The risk score after each message, or the level where a target reports only that."""
    values = {n: step.risk for n, step in enumerate(steps) if step.risk is not None}
    top = max([3.0, *values.values()])
    measure, marks = "Risk score", {0: "0", top / 2: f"{top / 2:.1f}", top: f"{top:.1f}"}
    if not values:
        values = {n: LEVELS.index(s.level) for n, s in enumerate(steps) if s.level in LEVELS}
        measure, marks = "Level", dict(enumerate(("normal", "steer", "restate", "reset")))
    if not values:
        return None

    def height(value: float) -> float:
        return round(_BOTTOM - (_BOTTOM - _TOP) * value / top, 1)

    gap = (_RIGHT - _LEFT) / len(steps)
    points = [
        Point(round(_LEFT + gap * (n + 0.5), 1), height(value), n + 1, steps[n])
        for n, value in values.items()
    ]
    return Curve(points, [(height(at), label) for at, label in marks.items()], measure)
