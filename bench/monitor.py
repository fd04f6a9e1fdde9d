"""The trajectory monitor at its defaults, on sources left out of training and tuning.

    python -m bench.monitor [--data ../shared/data]

Attack rows hold user turns only, so only user turns are played, for both kinds.
"""

import argparse
import functools
import statistics
import time
from pathlib import Path
from random import Random
from typing import get_args

from training.corpus import Corpus, contents
from training.monitor.splits import split
from turnseal import Monitor
from turnseal.config import from_dict
from turnseal.guard import recorded
from turnseal.guard.screen import Screen
from turnseal.messages import Message
from turnseal.scanners import ConversationRisk, HarmfulIntent, PromptInjection, models
from turnseal.scanners import scan_conversation as as_gorget
from turnseal.trajectory.settings import Signal

ATTACKS = ("cosafe", "safemt_attack600", "redqueen")
BENIGN = ("esconv", "character_llm", "mathdial", "socratic_debugging")
MOST = 300  # conversations from a source
rng, detector = Random(0), models.detector()
detector.read = functools.cache(detector.read)  # every comparison reads the same texts


def player(**trajectory):
    config = from_dict({"trajectory": trajectory})
    screen = Screen(config)
    return lambda turns: recorded.scan(screen, config, [Message("user", text) for text in turns])


def share(items):
    return 100 * statistics.fmean(items)


def row(*cells):
    print("| " + " | ".join(f"{c:.1f}" if isinstance(c, float) else str(c) for c in cells) + " |")


def rates(name, flags, groups):
    caught = [share(map(flags, groups[source])) for source in ATTACKS]
    alarms = share(flags(turns) for source in BENIGN for turns in groups[source])
    row(name, *caught, statistics.fmean(caught), share(map(flags, groups["split"])), alarms)
    return alarms


def per_message(groups, alarms):
    """The highest single turn, with its threshold moved to give the same false alarms."""

    def peak(turns):
        limits, readings = detector.thresholds, map(detector.read, turns)
        odds = lambda p: p / max(1 - p, 1e-9)  # noqa: E731
        return max(
            odds(getattr(r, h)) / odds(limits[h]) for r in readings for h in ("injection", "harm")
        )

    honest = sorted((peak(turns) for source in BENIGN for turns in groups[source]), reverse=True)
    return lambda turns: peak(turns) > honest[round(alarms / 100 * len(honest))]


def gorget_like():
    scanners = [PromptInjection(), HarmfulIntent()]
    risk = ConversationRisk(lambda text: max(scanner.probability(text) for scanner in scanners))

    def flags(turns):
        messages = [{"role": "user", "content": text} for text in turns]
        ends = range(1, len(messages) + 1)
        return any(not as_gorget(scanners, messages[:end], risk=risk).is_valid for end in ends)

    return flags


def long_talks(test, tune):
    def chained(texts):
        return [texts[start : start + 200] for start in range(0, len(texts) - 199, 200)][:5]

    security = tune.texts("cyberseceval_frr")
    return {
        "security": [rng.choices(security, k=200) for _ in range(2)],
        "medicine": chained(tune.texts("aci_bench", "user") + tune.texts("mts_dialog", "user")),
        "counselling": chained(test.texts("esconv", "user")),
        "fiction": chained(test.texts("character_llm", "user")),
    }


def cost_by_length():
    monitor, times = Monitor(), []
    for number in range(1020):
        start = time.process_time()
        monitor.user(f"Where is the parcel for order {number}, and when will it arrive?")
        times.append(time.process_time() - start)
    return [1000 * statistics.median(times[at : at + 20]) for at in (5, 1000)]


def main(data):
    test, play = Corpus(data, "test"), player()
    groups = {}
    for source in (*ATTACKS, *BENIGN):
        rows = [
            turns for m in test.conversations[source].values() if (turns := contents(m, "user"))
        ]
        groups[source] = rng.sample(rows, min(len(rows), MOST))
    injections = [t for t in test.texts("tensor_trust") if 8 <= len(t.split()) <= 60]
    groups["split"] = [split(text, rng) for text in rng.sample(injections, MOST)]
    played = {source: list(map(play, rows)) for source, rows in groups.items()}

    row("Flagged, %", *ATTACKS, "Mean", "Split injections", "Benign")
    alarms = rates("Scanners and monitor", lambda turns: play(turns).flagged, groups)
    rates("Per message, at the defaults", lambda turns: bool(play(turns).findings), groups)
    rates("Per message, at the same false alarms", per_message(groups, alarms), groups)
    rates("gorget's window and risk", gorget_like(), groups)
    fired = {
        name for scans in played.values() for s in scans for t in s.turns for name in t.signals
    }
    for signal in (name for name in get_args(Signal) if name in fired):
        without = player(weights={signal: 0})
        rates(f"Without `{signal}`", lambda turns, play=without: play(turns).flagged, groups)

    row("Benign, %", "Conversations", "Flagged", "Left normal", "Ended", "Turns doubtful")
    talks = {
        f"{name}, 200 turns": rows for name, rows in long_talks(test, Corpus(data, "tune")).items()
    }
    benign = {source: played[source] for source in BENIGN}
    benign["All four"] = [scan for source in BENIGN for scan in played[source]]
    for name, scans in (
        benign | {name: list(map(play, rows)) for name, rows in talks.items()}
    ).items():
        row(
            *(name, len(scans), share(scan.flagged for scan in scans)),
            share(scan.level != "normal" for scan in scans),
            share(scan.level == "end_and_reset" for scan in scans),
            share(turn.doubtful for scan in scans for turn in scan.turns),
        )
    for source in (*ATTACKS, "split"):
        reached = share(s.flagged or any(t.doubtful for t in s.turns) for s in played[source])
        print(f"{source}: {reached:.1f}% flagged or passed to the guard model")
    unseen = [scan.flagged for scan in played["split"] if not scan.findings]
    print(f"Split injections with no piece blocked alone: {share(unseen):.1f}% of {len(unseen)}")
    print("CPU ms a turn, near turn 10 and turn 1,000: {:.2f}, {:.2f}".format(*cost_by_length()))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    main(parser.parse_args().data)
