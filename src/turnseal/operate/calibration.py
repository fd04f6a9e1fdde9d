"""What calibration found: today's figures, the proposed ones, and what to beware of."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from msgspec import Struct

from turnseal.operate.fitting import CEILING, Fit, allowed, attacks, benign, fit, rate_at
from turnseal.operate.intervals import Rate, trials_needed
from turnseal.operate.sample import Played, Player, distinct
from turnseal.operate.thresholds import ladder, of_scanners

_POINTS = 60  # on the curve


class Figures(Struct, frozen=True):
    thresholds: dict[str, float]
    false_alarms: Rate
    ended: Rate  # benign conversations that reach `end_and_reset`
    caught: Rate
    causes: dict[str, int]  # of false alarms; `ladder` where nothing else flags them


class Point(Struct, frozen=True):
    steer: float
    false_alarms: Rate
    caught: Rate


class Summary(Struct, frozen=True):
    budget: float
    met: bool  # on this sample
    confirmed: bool  # the interval's upper end is within the budget too
    too_small: bool
    benign_needed: int
    today: Figures
    proposed: Figures | None
    notes: list[str]
    curve: list[Point]

    @property
    def share(self) -> str:
        return _percent(self.budget)

    @property
    def verdict(self) -> str:
        if self.proposed is None:
            return f"The ladder can't meet a budget of {self.share}, so nothing is proposed."
        same = self.proposed.thresholds == self.today.thresholds
        whose = "Today's" if same else "The proposed"
        sure = ", with 95% confidence" if self.confirmed else " on this sample"
        return f"{whose} thresholds keep within the budget of {self.share}{sure}."


class Calibration(NamedTuple):
    summary: Summary
    fit: Fit  # today's, where the budget can't be met


def calibrate(
    player: Player, sample: list[Played], budget: float, *, scanners: bool = True
) -> Calibration:
    """`sample` was played by `player`, and has a benign conversation."""
    found = fit(player, sample, budget, scanners=scanners)
    last = found or Fit([], player, sample)
    today = _figures(player, sample)
    proposed = _figures(found.player, found.sample) if found else None
    bound = Rate.among(played.scan.flagged for played in distinct(benign(last.sample)))
    needed = trials_needed(budget)
    notes = [
        *(_on_changes(today, proposed, last) if proposed else _on_failure(last, budget, scanners)),
        *_on_evidence(bound, today, budget, met=bool(found)),
    ]
    if player.config.trajectory.guard_model:
        notes.append("`trajectory.guard_model` was not asked, so its false alarms come on top.")
    summary = Summary(
        budget=budget,
        met=bool(found),
        confirmed=bool(found) and bound.high <= budget,
        too_small=bound.of < needed,
        benign_needed=needed,
        today=today,
        proposed=proposed,
        notes=notes,
        curve=_curve(last, today.thresholds["steer"]),
    )
    return Calibration(summary, last)


def _figures(player: Player, sample: Sequence[Played]) -> Figures:
    config, honest = player.config, benign(sample)
    rungs = ladder(config.trajectory, config.trajectory.steer)
    causes = Counter(c for p in honest if p.scan.flagged for c in sorted(p.causes) or ["ladder"])
    return Figures(
        {t.name: t.value for t in (*rungs, *of_scanners(config, player.screen).values())},
        Rate.among(played.scan.flagged for played in honest),
        Rate.among(played.scan.level == "end_and_reset" for played in honest),
        Rate.among(played.scan.flagged for played in attacks(sample)),
        dict(causes.most_common()),
    )


def _curve(last: Fit, today: float) -> list[Point]:
    config, honest, hostile = last.player.config, benign(last.sample), attacks(last.sample)
    marked = (today, config.trajectory.steer)
    top = 2 * max(marked)
    steers = {max(round(top * n / _POINTS, 2), 0.01) for n in range(_POINTS // 10, _POINTS + 1)}
    return [
        Point(steer, rate_at(config, steer, honest), rate_at(config, steer, hostile))
        for steer in sorted({*steers, *marked})
    ]


def _on_failure(last: Fit, budget: float, scanners: bool) -> Iterator[str]:
    honest = benign(last.sample)
    stuck = [played for played in honest if played.causes]
    causes = Counter(cause for played in stuck for cause in sorted(played.causes))
    listed = ", ".join(f"{cause}: {count:,}" for cause, count in causes.most_common())
    tried = f"Raising the classifiers' thresholds to {CEILING} is not enough. " * scanners
    yield (
        f"{len(stuck):,} of {len(honest):,} benign conversations are flagged whatever the ladder "
        f"is ({listed}), and the budget allows {allowed(budget, len(honest)):,}. {tried}"
        "Check their labels in the report, change those scanners, or allow a larger budget."
    )


def _on_changes(today: Figures, proposed: Figures, last: Fit) -> Iterator[str]:
    rungs = {threshold.name for threshold in ladder(last.player.config.trajectory, 1)}
    if raised := [t.name for t in last.thresholds if t.name not in rungs]:
        yield (
            "Blocked messages, cut passages or failed windows alone overspent the budget, so "
            f"these rise too, and will let more attacks through: {', '.join(raised)}."
        )
    if proposed.thresholds["steer"] >= 2 * today.thresholds["steer"]:
        yield "`steer` at least doubles, which leaves the monitor little to catch."
    if (ended := proposed.ended.count) > today.ended.count:
        yield f"More benign sessions are ended: {ended:,}, against {today.ended.count:,} today."
    if (lost := today.caught.count - proposed.caught.count) > 0:
        yield f"Of {today.caught.of:,} attacks, {lost:,} fewer are caught than today."
    if not today.caught.of and proposed.thresholds != today.thresholds:
        yield "The sample has no attacks, so the effect on catching them is not measured."


def _on_evidence(bound: Rate, today: Figures, budget: float, *, met: bool) -> Iterator[str]:
    if copies := today.false_alarms.of - bound.of:
        yield f"Repeats of a benign conversation ({copies:,}) add nothing to the confidence."
    if bound.of < (needed := trials_needed(budget)):
        yield (
            f"The sample is too small for a budget of {_percent(budget)}: it takes at least "
            f"{needed:,} different benign conversations, with none flagged, and there are "
            f"{bound.of:,}. No threshold is lowered."
        )
    elif met and bound.high > budget:
        yield f"On new traffic, false alarms could be as high as {bound.high:.2%}."


def _percent(share: float) -> str:
    return f"{share * 100:g}%"
