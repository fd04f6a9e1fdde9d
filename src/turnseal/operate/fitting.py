"""Choose thresholds. They rise no more than the sample needs, and fall only on evidence."""

import bisect
import math
from collections.abc import Callable, Iterable, Sequence
from decimal import Decimal
from typing import NamedTuple

from turnseal.config import Config
from turnseal.operate.intervals import Rate
from turnseal.operate.sample import Played, Player, distinct
from turnseal.operate.thresholds import Threshold, applied, ladder, of_scanners

CEILING = 0.99  # a scanner with a higher threshold is as good as off
_NOTCHES = 10  # from a scanner's threshold up to the ceiling
# The lowest `steer`. Below these, one everyday signal would be enough to leave `normal`.
_FLOOR, _FLOOR_UNGUIDED = 0.6, 0.9
_HUNDREDTHS = range(1, 10**8)  # the values of `steer` that are tried


class Fit(NamedTuple):
    thresholds: list[Threshold]
    player: Player
    sample: list[Played]  # played under those thresholds


def allowed(budget: float, conversations: int) -> int:
    return math.floor(Decimal(str(budget)) * conversations)  # 0.29 * 100 is less than 29


def benign(sample: Iterable[Played]) -> list[Played]:
    return [played for played in sample if not played.recording.attack]


def attacks(sample: Iterable[Played]) -> list[Played]:
    return [played for played in sample if played.recording.attack]


def rate_at(config: Config, steer: float, sample: Iterable[Played]) -> Rate:
    settings = applied(config, ladder(config.trajectory, steer)).trajectory
    return Rate.among(played.flagged_at(settings) for played in sample)


def fit(player: Player, sample: list[Played], budget: float, *, scanners: bool) -> Fit | None:
    """None if no thresholds keep within the budget. `scanners` lets theirs rise too."""
    most = allowed(budget, len(benign(sample)))
    raised = _raise_scanners(player, benign(sample), most, may=scanners)
    if raised is None:
        return None
    if raised:
        player = Player(applied(player.config, raised))
        sample = list(map(player.again, sample))
    config = player.config
    # The choice rests on stored signals, so the real scan has the last word.
    steer = _steer(config, sample, budget)
    for margin in (1, 1.05, 1.25, 2):
        rungs = ladder(config.trajectory, steer if margin == 1 else round(steer * margin, 2))
        final = Player(applied(config, rungs), player.screen)
        checked = list(map(final.again, sample))
        if sum(played.scan.flagged for played in benign(checked)) <= most:
            return Fit([*rungs, *raised], final, checked)
    return None


def _steer(config: Config, sample: Sequence[Played], budget: float) -> float:
    today, honest, hostile = config.trajectory.steer, benign(sample), attacks(sample)
    most, unique = allowed(budget, len(honest)), distinct(honest)

    def within(steer: float) -> bool:
        return rate_at(config, steer, honest).count <= most

    def surely_within(steer: float) -> bool:
        return within(steer) and rate_at(config, steer, unique).high <= budget

    if not within(today):
        return _lowest(within)
    floor = _FLOOR if hostile else _FLOOR_UNGUIDED
    lowest = min(max(_lowest(surely_within), floor), today)
    if not hostile:
        return lowest
    # Going lower than the attacks call for would only add false alarms.
    caught = rate_at(config, lowest, hostile).count
    if caught == rate_at(config, today, hostile).count:
        return today
    first_miss = _lowest(lambda steer: rate_at(config, steer, hostile).count < caught)
    return round(first_miss - 0.01, 2)


def _lowest(holds: Callable[[float], bool]) -> float:
    """The lowest `steer` from which something holds."""
    at = bisect.bisect_left(_HUNDREDTHS, True, key=lambda hundredths: holds(hundredths / 100))
    return (_HUNDREDTHS.start + at) / 100


def _raise_scanners(
    player: Player, honest: Sequence[Played], most: int, *, may: bool
) -> list[Threshold] | None:
    """Bring the false alarms that no ladder can prevent down to `most`, a notch at a time."""
    today = of_scanners(player.config, player.screen) if may else {}
    left = stuck = [played for played in honest if played.causes]

    def raised(notches: dict[str, int]) -> list[Threshold]:
        return [_notched(today[cause], count) for cause, count in notches.items() if count]

    def still(notches: dict[str, int]) -> list[Played]:
        trial = Player(applied(player.config, raised(notches)))
        return [played for played in map(trial.again, stuck) if played.causes]

    notches = {cause: 0 for cause, threshold in today.items() if threshold.value < CEILING}
    while len(left) > most:
        blamed = {cause for played in left for cause in played.causes}
        movable = {cause: n + 1 for cause, n in notches.items() if cause in blamed and n < _NOTCHES}
        if not movable:
            return None
        notches |= movable
        left = still(notches)
    for cause in notches:  # they rose together, and some for nothing
        while notches[cause] and len(still(notches | {cause: notches[cause] - 1})) <= most:
            notches[cause] -= 1
    return raised(notches)


def _notched(threshold: Threshold, notches: int) -> Threshold:
    value = threshold.value + (CEILING - threshold.value) * notches / _NOTCHES
    return threshold.at(max(round(value, 4), threshold.value))
