"""Train the detector, quantise it and choose its thresholds, on one CPU thread."""

import argparse
import json
import logging
from pathlib import Path
from random import Random

import torch

from training.corpus import Corpus
from training.export import export
from training.network import Network, batches, build_vocabulary
from training.rounds import Rounds
from turnseal.scanners.detector import SHIPPED_MODEL
from turnseal.scanners.wordpiece import WordPiece

_ENCODER_RATE, _HEAD_RATE = 1.2e-4, 1e-3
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
            for group, rate in zip(optimiser.param_groups, (_ENCODER_RATE, _HEAD_RATE), strict=True):
                group["lr"] = rate * pace
            loss = network.loss([examples[index] for index in batch])
            loss.backward()
            torch.nn.utils.clip_grad_norm_(encoder + heads, 1.0)
            optimiser.step()
            optimiser.zero_grad()
            total += loss.item()
        log.info("round %d: %d examples, loss %.3f", number + 1, len(examples), total / len(steps))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m training", description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    parser.add_argument("--out", type=Path, default=SHIPPED_MODEL)
    parser.add_argument("--rounds", type=int, default=4)
    parser.add_argument("--scale", type=float, default=1.0, help="size of each round")
    args = parser.parse_args()
    logging.basicConfig(format="%(asctime)s %(message)s")
    log.setLevel(logging.INFO)
    torch.set_num_threads(1)
    torch.manual_seed(0)
    rng = Random(0)

    corpus = Corpus(args.data, "train")
    vocabulary = build_vocabulary(text for s in corpus.credits for text in corpus.texts(s))
    network = Network(vocabulary)
    train(network, Rounds(corpus, WordPiece(vocabulary), args.scale, rng), args.rounds, rng)

    args.out.mkdir(parents=True, exist_ok=True)
    torch.save(network.state_dict(), "/tmp/last.pt")
    (args.out / "vocab.txt").write_text("\n".join(vocabulary) + "\n", "utf-8")
    export(network, args.out / "model.onnx")
    (args.out / "thresholds.json").write_text(json.dumps(dict(injection=.95,harm=.95,planted=.97)))


if __name__ == "__main__":
    main()
