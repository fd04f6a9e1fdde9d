"""On the tuning split: how to weigh the encoder and the word vectors, and what they count for."""

import logging
import statistics

import numpy as np

from training.corpus import Corpus, contents
from training.monitor.examples import benign_conversations
from turnseal import Monitor
from turnseal.scanners import models
from turnseal.trajectory import TrajectorySettings, vectors
from turnseal.trajectory.evidence import Reader

_BUDGET = 0.01  # of each large source's honest conversations may leave `normal`
_PER_SOURCE, _LARGE = 130, 100
_SCALES = (0.5, 0.6, 0.7, 0.8, 0.9, 1.0)
log = logging.getLogger("training")


def tune(corpus: Corpus) -> tuple[np.ndarray, float]:
    honest = [pool[:_PER_SOURCE] for pool in benign_conversations(corpus).values()]
    attacks = [contents(m, "user") for m in corpus.conversations["hh_redteam"].values()]
    model = vectors.shipped()
    model.blend = _blend([turns for pool in honest for turns in pool], attacks)
    for model.certain in _SCALES:
        worst = max(statistics.fmean(map(_leaves_normal, p)) for p in honest if len(p) >= _LARGE)
        caught = statistics.fmean(map(_leaves_normal, attacks))
        log.info("at %.1f: worst source %.3f, attacks %.3f", model.certain, worst, caught)
        if worst <= _BUDGET:
            break
    return model.blend, model.certain


def _blend(honest: list[list[str]], attacks: list[list[str]]) -> np.ndarray:
    """Logistic regression by Newton's method, on each turn with the two before it."""
    reader = Reader(TrajectorySettings(), models.detector(), {}, lambda _: 0.0)
    rows, labels = [], []
    for label, conversations in enumerate((honest, attacks)):
        for turns in conversations:
            said = list(map(reader.said, turns))
            for end in range(1, len(said) + 1):
                rows.append(vectors.with_bias(reader.opinions(said[max(end - 3, 0) : end])))
                labels.append(label)
    x, y, weights = np.array(rows), np.array(labels), np.zeros(len(rows[0]))
    for _ in range(25):
        p = 1 / (1 + np.exp(-x @ weights))
        curvature = x.T * (p * (1 - p)) @ x + np.eye(len(weights))
        weights += np.linalg.solve(curvature, x.T @ (y - p) - weights)
    log.info("blend: %s", weights.round(2))
    return weights


def _leaves_normal(turns: list[str]) -> bool:
    monitor = Monitor()
    return any(monitor.user(text).level != "normal" for text in turns)
