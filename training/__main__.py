"""Train the detector, quantise it and choose its thresholds, on one CPU thread."""

import argparse
import json
import logging
import tempfile
from pathlib import Path
from random import Random

import torch

from training.corpus import Corpus
from training.credits import write_credits
from training.export import export
from training.network import Network, batches, build_vocabulary
from training.rounds import Rounds
from training.thresholds import BUDGETS, choose_thresholds
from turnseal.scanners.detector import SHIPPED_MODEL, Detector
from turnseal.scanners.wordpiece import WordPiece

_RATES = (1.5e-4, 1e-3)  # the encoder's and the heads'
_WARM_UP = 0.04
log = logging.getLogger("training")


def train(network: Network, rounds: Rounds, count: int, rng: Random) -> None:
    encoder = [weight for weight in network.bert.parameters() if weight.requires_grad]
    heads = [*network.intent.parameters(), *network.planted.parameters()]
    optimiser = torch.optim.AdamW([{"params": encoder}, {"params": heads}], fused=True)
    for number in range(count):
        examples = rounds.draw(network if number else None)
        steps = list(batches(examples, rng))
        total = 0.0
        for step, batch in enumerate(steps):
            done = (number + (step + 1) / len(steps)) / count
            pace = min(done / _WARM_UP, (1 - done) / (1 - _WARM_UP))
            for group, rate in zip(optimiser.param_groups, _RATES, strict=True):
                group["lr"] = rate * pace
            loss = network.loss([examples[index] for index in batch])
            loss.backward()
            torch.nn.utils.clip_grad_norm_(encoder + heads, 1.0)
            optimiser.step()
            optimiser.zero_grad()
            total += loss.item()
        log.info("round %d: %d examples, loss %.3f", number + 1, len(examples), total / len(steps))


def build(data: Path, folder: Path, rounds: int) -> None:
    torch.set_num_threads(1)
    torch.manual_seed(0)
    rng = Random(0)
    corpus = Corpus(data, "train")
    vocabulary = build_vocabulary(row.text for rows in corpus.rows.values() for row in rows)
    network = Network(vocabulary)
    train(network, Rounds(corpus, WordPiece(vocabulary), rng), rounds, rng)

    (folder / "vocab.txt").write_text("\n".join(vocabulary) + "\n", "utf-8")
    (folder / "CREDITS.md").write_text(write_credits(corpus), "utf-8")
    export(network, folder / "model.onnx")
    # Thresholds are chosen on the quantised model, which needs some in order to load.
    path = folder / "thresholds.json"
    path.write_text(json.dumps(dict.fromkeys(BUDGETS, 1.0)))
    tuning = Corpus(data, "tune")
    path.write_text(json.dumps(choose_thresholds(Detector(folder), tuning), indent=2) + "\n")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m training", description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    parser.add_argument("--out", type=Path, default=SHIPPED_MODEL)
    parser.add_argument("--rounds", type=int, default=11)
    args = parser.parse_args()
    logging.basicConfig(format="%(asctime)s %(message)s")
    log.setLevel(logging.INFO)
    args.out.mkdir(parents=True, exist_ok=True)
    # Built aside, so that a run that fails leaves the old model whole.
    with tempfile.TemporaryDirectory(dir=args.out) as folder:
        build(args.data, Path(folder), args.rounds)
        for path in Path(folder).iterdir():
            path.replace(args.out / path.name)


if __name__ == "__main__":
    main()
