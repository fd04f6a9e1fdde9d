"""A calibration as one HTML file, with no scripts and nothing fetched."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from turnseal.guard.recorded import Located
from turnseal.messages import Message
from turnseal.operate.calibration import Calibration
from turnseal.operate.charts import charts
from turnseal.operate.fitting import attacks, benign
from turnseal.operate.pages import templates
from turnseal.operate.sample import Played, Player
from turnseal.trajectory.watch import Step

_WORST = 10  # cases of each kind


class Line(NamedTuple):
    message: Message
    step: Step | None
    findings: list[Located]


def render(calibration: Calibration) -> str:
    environment = templates(Path(__file__).parent)
    summary, fit = calibration
    honest = sorted(benign(fit.sample), key=lambda p: (p.scan.flagged, p.peak), reverse=True)
    missed = sorted((p for p in attacks(fit.sample) if not p.scan.flagged), key=lambda p: p.peak)
    return environment.get_template("report.html.j2").render(
        summary=summary,
        columns=[summary.today, *filter(None, [summary.proposed])],
        charts=charts(summary),
        honest=[played for played in honest[:_WORST] if played.peak or played.scan.flagged],
        missed=missed[:_WORST],
        all_missed=len(missed),
        lines=lambda played: _lines(fit.player, played),
    )


def _lines(player: Player, played: Played) -> Iterator[Line]:
    steps, tags = iter(played.uncut.turns), player.config.history.documents
    findings = defaultdict[int, list[Located]](list)
    for finding in played.uncut.findings:
        findings[finding.message].append(finding)
    for index, message in enumerate(played.recording.messages):
        scored = message.role == "user" and player.screen.said(message, tags).strip()
        yield Line(message, next(steps) if scored else None, findings[index])
