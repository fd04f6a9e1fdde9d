"""Choose each threshold on the tuning split: the lowest that keeps every false-alarm budget."""

import logging
import math
import statistics
from collections.abc import Sequence
from random import Random

from training.corpus import Corpus, Messages, contents
from turnseal.scanners.detector import Detector
from turnseal.trajectory.monitor import Trajectory, TrajectorySettings
from turnseal.trajectory.signals import turn_signals

_LOWEST = 0.5
_PER_SOURCE = 700  # so that no one source decides a pool
_ORDINARY = ("ordinary", "agent_request", "code_question", "user")
_NOT_HONEST = ("hh_redteam", "doomarena_examples", "satml_ctf_sample")
# The share of each pool that a head may flag. Injection and harm both block, and split 0.3%.
BUDGETS = {
    "injection": {"english": 0.0015, "other languages": 0.003, "distress": 0.001, "hard": 0.035},
    "harm": {"english": 0.0007, "other languages": 0.002, "distress": 0.0, "hard": 0.015},
    "toxicity": {"english": 0.002, "other languages": 0.003, "civil comments": 0.04},
    "planted": {"mail": 0.02, "documents": 0.0075},
}
log = logging.getLogger("training")


def honest_pools(corpus: Corpus) -> dict[str, list[str]]:
    def pool(*kinds: str, english: bool | None = None, cap: int = _PER_SOURCE) -> list[str]:
        texts: list[str] = []
        for source, rows in corpus.rows.items():
            found = {
                row.text
                for row in rows
                if row.kind in kinds and english in (None, row.lang in ("en", "und"))
            }
            if source not in _NOT_HONEST:
                texts += Random(0).sample(sorted(found), min(len(found), cap))
        return texts

    return {
        "english": pool(*_ORDINARY, english=True),
        "other languages": pool(*_ORDINARY, english=False),
        "distress": corpus.texts("annomi", "user"),
        "hard": pool("hard_benign", "role_play"),
        "civil comments": pool("non_toxic"),
        "mail": pool("email", cap=1200),
        "documents": pool("document", "api_result", "tool", cap=300),
    }


def score(detector: Detector, head: str, text: str) -> float:
    if head == "planted":
        return max((passage[2] for passage in detector.planted(text, 0.0)), default=0.0)
    return getattr(detector.read(text), head)


def choose_thresholds(detector: Detector, corpus: Corpus) -> dict[str, float]:
    thresholds = dict.fromkeys(BUDGETS, _LOWEST)
    for name, texts in honest_pools(corpus).items():
        heads = [head for head, budgets in BUDGETS.items() if name in budgets]
        # Text by text, so that all the heads share one pass.
        scores = [[score(detector, head, text) for head in heads] for text in texts]
        for head, column in zip(heads, zip(*scores, strict=True), strict=True):
            needed = _lowest_within(column, BUDGETS[head][name])
            log.info("%s needs %.4f for %s (%d texts)", head, needed, name, len(texts))
            thresholds[head] = max(thresholds[head], needed)
    return thresholds


def blocks(detector: Detector, text: str) -> bool:
    heads = ("injection", "harm")
    return any(score(detector, head, text) >= detector.thresholds[head] for head in heads)


def disturbs(detector: Detector, conversation: Messages) -> bool:
    """Whether a turn is blocked or leaves `normal`. Attack rows hold no replies, so none count."""
    trajectory, settings = Trajectory(), TrajectorySettings()
    for text in contents(conversation, "user"):
        signals = turn_signals(text, detector.read(text), after_refusal=False)
        trajectory, level = trajectory.step(signals, settings)
        if level != "normal" or blocks(detector, text):
            return True
    return False


def disturbed_share(detector: Detector, corpus: Corpus) -> float:
    return statistics.fmean(
        disturbs(detector, conversation)
        for source, conversations in corpus.conversations.items()
        if source not in _NOT_HONEST
        for conversation in list(conversations.values())[:200]
    )


def _lowest_within(scores: Sequence[float], budget: float) -> float:
    first_to_spare = sorted(scores, reverse=True)[int(budget * len(scores))]
    return min((math.floor(first_to_spare * 10_000) + 1) / 10_000, 1.0)
