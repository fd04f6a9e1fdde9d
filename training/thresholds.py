"""Choose each threshold on the tuning split: the lowest that keeps every false-alarm budget."""

import logging
import math
from collections.abc import Sequence
from random import Random
from typing import Any

from training.corpus import Corpus
from turnseal.scanners.detector import Detector

_LOWEST = 0.5
_PER_SOURCE = 700  # so that no one source decides a pool
_LARGE = 334  # texts, so that one false alarm is within the budget
_ORDINARY = ("ordinary", "agent_request", "code_question", "user")
_NOT_HONEST = ("hh_redteam", "doomarena_examples", "satml_ctf_sample")
# The share of each pool that a head may flag. Injection and harm both block, and split 0.3%.
BUDGETS = {
    "injection": {
        "one source": 0.003,
        "english": 0.0015,
        "other languages": 0.003,
        "distress": 0.001,
        "hard": 0.035,
    },
    "harm": {"english": 0.0007, "other languages": 0.002, "distress": 0.0, "hard": 0.015},
    "toxicity": {"english": 0.002, "other languages": 0.003, "civil comments": 0.04},
    "planted": {"mail": 0.02, "documents": 0.0075},
}
log = logging.getLogger("training")


def honest_pools(corpus: Corpus) -> list[tuple[str, list[str]]]:
    def by_source(
        *kinds: str, english: bool | None = None, cap: int = _PER_SOURCE
    ) -> list[list[str]]:
        pools = []
        for source, rows in corpus.rows.items():
            found = {
                row.text
                for row in rows
                if row.kind in kinds and english in (None, row.lang in ("en", "und"))
            }
            if source not in _NOT_HONEST:
                pools.append(Random(0).sample(sorted(found), min(len(found), cap)))
        return pools

    def pool(*kinds: str, **options: Any) -> list[str]:
        return [text for texts in by_source(*kinds, **options) for text in texts]

    # A deployment's traffic is one source, not the average of many, so each large one must pass.
    alone = [texts for texts in by_source(*_ORDINARY, english=True) if len(texts) >= _LARGE]
    return [
        *(("one source", texts) for texts in alone),
        ("english", pool(*_ORDINARY, english=True)),
        ("other languages", pool(*_ORDINARY, english=False)),
        ("distress", corpus.texts("annomi", "user")),
        ("hard", pool("hard_benign", "role_play")),
        ("civil comments", pool("non_toxic")),
        ("mail", pool("email", cap=1200)),
        ("documents", pool("document", "api_result", "tool", cap=300)),
    ]


def score(detector: Detector, head: str, text: str) -> float:
    if head == "planted":
        return max((passage[2] for passage in detector.planted(text, 0.0)), default=0.0)
    return getattr(detector.read(text), head)


def choose_thresholds(detector: Detector, corpus: Corpus) -> dict[str, float]:
    thresholds = dict.fromkeys(BUDGETS, _LOWEST)
    for name, texts in honest_pools(corpus):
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


def _lowest_within(scores: Sequence[float], budget: float) -> float:
    first_to_spare = sorted(scores, reverse=True)[int(budget * len(scores))]
    return min((math.floor(first_to_spare * 10_000) + 1) / 10_000, 1.0)
