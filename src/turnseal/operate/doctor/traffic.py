"""What no probe can show: approvals that nobody answers, and a detector that has gone quiet."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import partial

from turnseal.audit import tallies
from turnseal.audit.tallies import Tally
from turnseal.guard.core import Core
from turnseal.operate.doctor.probe import Probe, Skipped, expect
from turnseal.operate.intervals import Rate
from turnseal.scanners.scan import named
from turnseal.store.tenants import EVERY_TENANT

_DAY = 86400
_DAYS = 28
_UNANSWERED = 5
_SPANS = (1, 7)  # days; the longer is for traffic too thin to show anything in one
_USUAL_DAYS = 3  # the fewest that make a usual rate
_COLLAPSE = 0.1  # of the usual rate


def probes(core: Core) -> Iterator[tuple[str, Probe]]:
    with core.store.transaction(write=False) as tx:
        now = tx.now
        counted = tallies.read(tx, [EVERY_TENANT], now - _DAYS * _DAY, now)
    yield "traffic.approvals", partial(_approvals, counted, now)
    if core.screen is None:
        return
    turns, fired = Counter[int](), defaultdict[str, Counter[int]](Counter)
    for hour, name, label, amount in counted:
        days_ago = int((now - hour) // _DAY)
        turns[days_ago] += int(amount) * (name == "turns")
        if name == "flags" or (name == "turns" and label != "normal"):
            fired[label if name == "flags" else "monitor"][days_ago] += int(amount)
    scanners = core.screen.scanners
    names = [name for side in (scanners.input, scanners.output) for name, _ in named(side)]
    names += ["planted"] * core.config.conversation.scan_tool_messages
    for name in dict.fromkeys([*names, "monitor"]):
        if fired[name]:  # one that never fires, or only masks, has no rate to lose
            yield f"traffic.{name}", partial(steady, fired[name], turns)


def _approvals(counted: Sequence[Tally], now: float) -> str:
    states = [tally for tally in counted if tally.name == "approvals"]
    answers = (t.hour for t in states if t.label in ("approved", "rejected", "skipped"))
    answered = max(answers, default=0)
    lapsed = int(sum(t.amount for t in states if t.label == "timed_out" and t.hour > answered))
    expect(
        lapsed < _UNANSWERED or answered > now - _DAY,  # a night without operators is no fault
        f"The last {lapsed} approvals all timed out. Does anyone see them, and can they answer?",
    )
    if not answered:
        raise Skipped(f"In {_DAYS} days no approval was answered, and {lapsed} timed out.")
    return "Approvals are being answered."


def steady(fired: Counter[int], turns: Counter[int]) -> str:
    """Both count by days ago. The usual rate is the median day's, which a wave of attacks doesn't
    move, and it has collapsed only if the whole interval of the recent rate is far below it."""
    for span in _SPANS:
        rates = [min(fired[day] / n, 1) for day, n in turns.items() if day >= span and n]
        usual = statistics.median_low(rates) if len(rates) >= _USUAL_DAYS else 0
        count, of = (sum(counts[day] for day in range(span)) for counts in (fired, turns))
        recent, floor = Rate.counted(min(count, of), of), usual * _COLLAPSE
        said = f"It fired on {count:,} of {of:,} turns in {span * 24} hours; {usual:.2%} is usual."
        expect(recent.high >= floor, f"Its rate has collapsed. {said}")
        if 0 < floor < recent.low:
            return said
    raise Skipped("There is too little traffic to tell whether its rate has changed.")
