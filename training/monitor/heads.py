"""Train the three heads over frozen word vectors, and write the model file."""

from collections import Counter
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.nn.functional import binary_cross_entropy_with_logits, dropout, normalize

from training.monitor.examples import Example
from turnseal.scanners.normalise import normalise
from turnseal.scanners.wordpiece import WordPiece

_FEATURES, _EPOCHS, _BATCH = 96, 7, 128
_SMOOTHING = 1e-3  # a word this common counts half
_NOISE, _MOST = 0.04, 96
_GAIN = 4  # on the unit-length sum, or its weights would learn far slower than the peaks


def fit(
    pieces: list[str], vectors: np.ndarray, examples: Sequence[Example]
) -> dict[str, np.ndarray]:
    tokenizer = WordPiece(pieces)
    ids = cache(lambda text: tokenizer.split(normalise(text[:1000]).text)[0])
    bags = [
        Counter(i for text in texts for i in ids(text)).most_common(_MOST) for texts, _ in examples
    ]
    seen = np.bincount([i for bag in bags for i, _ in bag], minlength=len(pieces))
    weights = (_SMOOTHING / (_SMOOTHING + seen / seen.sum())).astype(np.float32)
    words = np.round(vectors * 127).astype(np.int8)
    table = torch.tensor(words / 127, dtype=torch.float32)
    features, heads = nn.Linear(table.shape[1], _FEATURES), nn.Linear(table.shape[1] + _FEATURES, 3)
    targets = torch.tensor([[-1.0 if x is None else x for x in labels] for _, labels in examples])
    order = sorted((at for at, bag in enumerate(bags) if bag), key=lambda at: len(bags[at]))
    batches = [_batch(order[at : at + _BATCH], bags) for at in range(0, len(order), _BATCH)]
    optimiser = torch.optim.AdamW([*features.parameters(), *heads.parameters()], weight_decay=0.02)
    pace = torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.02, total_steps=_EPOCHS * len(batches))
    for number in torch.cat([torch.randperm(len(batches)) for _ in range(_EPOCHS)]):
        rows, tokens, counts = batches[number]
        # Noise and dropped words, so that what is learnt of a word holds for its neighbours.
        counts = counts * (torch.rand(counts.shape) > 0.1)
        read = table[tokens] + _NOISE * torch.randn(*tokens.shape, table.shape[1])
        total = (read * (torch.tensor(weights)[tokens] * counts.sqrt()).unsqueeze(-1)).sum(1)
        peak = (features(read).relu() * (counts > 0).unsqueeze(-1)).amax(1)
        logits = heads(torch.cat([_GAIN * normalize(total), dropout(peak, 0.2)], 1))
        losses = binary_cross_entropy_with_logits(
            logits, targets[rows].clamp(min=0), reduction="none"
        )
        (losses * (targets[rows] >= 0)).mean().backward()
        optimiser.step()
        optimiser.zero_grad()
        pace.step()
    gains = np.r_[np.full(table.shape[1], _GAIN), np.ones(_FEATURES)].astype(np.float32)
    return {
        "pieces": np.frombuffer("\n".join(pieces).encode(), np.uint8),
        "words": words,
        "weights": weights,
        "features": features.weight.detach().numpy().T,
        "feature_bias": features.bias.detach().numpy(),
        "heads": heads.weight.detach().numpy().T * gains[:, None],
        "head_bias": heads.bias.detach().numpy(),
    }


def save(path: Path, model: dict[str, np.ndarray], blend: np.ndarray, certain: float) -> None:
    np.savez_compressed(path, blend=blend, certain=certain, **model)


def _batch(rows: list[int], bags: list) -> tuple[list[int], torch.Tensor, torch.Tensor]:
    width = len(bags[rows[-1]])
    padded = torch.tensor([bags[at] + [(0, 0)] * (width - len(bags[at])) for at in rows])
    return rows, padded[..., 0], padded[..., 1].float()
