"""Build the monitor's word vectors and heads, and choose its sensitivity on the tuning split."""

import argparse
import logging
import statistics
from pathlib import Path
from random import Random

import torch

from training.corpus import Corpus
from training.credits import write_credits
from training.monitor import examples, heads, words
from turnseal import Monitor
from turnseal.trajectory import vectors

_BUDGET = 0.007  # of honest conversations may leave `normal`, which leaves some room under 1%
_SCALES = (0.7, 0.75, 0.8, 0.85, 0.9, 0.95, 1.0)
log = logging.getLogger("training")


def disturbed(conversations: list[list[str]]) -> float:
    vectors.shipped.cache_clear()

    def leaves_normal(turns: list[str]) -> bool:
        monitor = Monitor()
        return any(monitor.user(text).level != "normal" for text in turns)

    return statistics.fmean(map(leaves_normal, conversations))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m training.monitor", description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    data = parser.parse_args().data
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    torch.manual_seed(0)
    corpus = Corpus(data, "train")
    model = heads.fit(*words.distil(), examples.draw(corpus, Random(0)))
    vectors.MODEL.with_name("CREDITS.md").write_text(write_credits(corpus), "utf-8")
    pools = examples.benign_conversations(Corpus(data, "tune")).values()
    honest = [turns for pool in pools for turns in pool[:130]]
    for certain in _SCALES:
        heads.save(vectors.MODEL, model, certain)
        log.info("at %.1f, %.2f%% leave normal", certain, 100 * (share := disturbed(honest)))
        if share <= _BUDGET:
            break


if __name__ == "__main__":
    main()
