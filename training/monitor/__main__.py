"""Build the monitor's word vectors and heads, and fit it to the shipped detector."""

import argparse
import logging
from pathlib import Path
from random import Random

import numpy as np
import torch

from training.corpus import Corpus
from training.credits import write_credits
from training.monitor import examples, heads, tuning, words
from turnseal.trajectory.vectors import MODEL


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m training.monitor", description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    data = parser.parse_args().data
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    torch.manual_seed(0)
    corpus = Corpus(data, "train")
    model = heads.fit(*words.distil(), examples.draw(corpus, Random(0)))
    MODEL.with_name("CREDITS.md").write_text(write_credits(corpus), "utf-8")
    heads.save(MODEL, model, np.zeros(4), 1.0)  # tuning runs the real monitor, which loads it
    heads.save(MODEL, model, *tuning.tune(Corpus(data, "tune")))


if __name__ == "__main__":
    main()
