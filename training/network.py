"""The encoder with its four heads."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from random import Random

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits
from transformers import AutoModel, AutoTokenizer

from training.windows import Example
from turnseal.scanners.normalise import normalise

BASE = "sentence-transformers/all-MiniLM-L6-v2"
# Its first three layers learn these tasks much faster than a model distilled to three.
_LAYERS = 3
CLS, SEP = 101, 102
_SPARE_SLOTS = 999
_BATCH_TOKENS = 1200
_UNLABELLED = -1.0
_SWAPPED = 0.025
_NOISE = 0.2  # on word vectors, relative to their spread: cheaper than dropout on a CPU
# Three times as fast where the processor has it, and slower where it is emulated.
_BFLOAT16 = torch.cpu._is_avx512_bf16_supported()


def build_vocabulary(texts: Iterable[str]) -> list[str]:
    """The base vocabulary, with its unused slots given to the commonest missing characters."""
    known = AutoTokenizer.from_pretrained(BASE).get_vocab()
    counts = Counter(
        char for text in texts if not text.isascii() for char in normalise(text).text.lower()
    )
    missing = (char for char, _ in counts.most_common() if char not in known and char.strip())
    pieces = sorted(known, key=known.get)
    return [next(missing, piece) if piece.startswith("[unused") else piece for piece in pieces]


class Network(nn.Module):
    def __init__(self, vocabulary: Sequence[str]) -> None:
        super().__init__()
        self.bert = AutoModel.from_pretrained(
            BASE,
            num_hidden_layers=_LAYERS,
            add_pooling_layer=False,
            hidden_dropout_prob=0,
            attention_probs_dropout_prob=0,
            attn_implementation="eager",
        )
        width = self.bert.config.hidden_size
        self.intent = nn.Linear(2 * width, 3)
        self.planted = nn.Linear(width, 1)
        # Frozen, so that words absent from training stay near their synonyms.
        self._words = self.bert.embeddings.word_embeddings
        table = self._words.weight.requires_grad_(False)
        self._spread = table.std().item()
        added = [i for i in range(_SPARE_SLOTS) if len(vocabulary[i]) == 1]
        table[added] = table[added] + torch.randn(len(added), width) * self._spread / 2

    def forward(self, windows: Sequence[list[int]]) -> tuple[Tensor, Tensor]:
        """Logits of injection, harm and toxicity for each window, and of planted for each token."""
        ids = _pad([[CLS, *window, SEP] for window in windows], 0)
        mask = (ids != 0).unsqueeze(-1)
        words = self._blurred(ids) if torch.is_grad_enabled() else self._words(ids)
        with torch.autocast("cpu", enabled=_BFLOAT16):
            states = self.bert(inputs_embeds=words, attention_mask=ids != 0)[0].float()
        # The mean holds the topic, and the maximum a short phrase in a long window.
        mean = (states * mask).sum(1) / mask.sum(1)
        peak = states.masked_fill(~mask, -1e4).amax(1)
        return self.intent(torch.cat([mean, peak], 1)), self.planted(states)[:, 1:-1, 0]

    def _blurred(self, ids: Tensor) -> Tensor:
        """Word vectors with noise, and a few swapped at random: a strange word is not evidence."""
        swapped = (torch.rand(ids.shape) < _SWAPPED) & (ids > SEP)
        strays = torch.randint_like(ids, _SPARE_SLOTS, self._words.num_embeddings)
        words = self._words(strays.where(swapped, ids))
        return words + torch.randn_like(words) * self._spread * _NOISE

    def loss(self, batch: Sequence[Example]) -> Tensor:
        intent, planted = self([example.ids for example in batch])
        heads = [[_UNLABELLED if x is None else x for x in e.labels] for e in batch]
        tokens = _pad([e.planted or [_UNLABELLED] * len(e.ids) for e in batch], _UNLABELLED)
        per_token = _masked_loss(planted, tokens)
        # One wrong passage flags a whole result, so the worst token counts beside the mean.
        spans = per_token.sum() / 15 + per_token.masked_fill(tokens != 0, 0).amax(1).sum() / 4
        return (_masked_loss(intent, torch.tensor(heads)).sum() + spans) / 32

    @torch.no_grad()
    def judge(self, examples: Sequence[Example]) -> Tensor:
        """Each example's probabilities of injection, harm, toxicity and its most suspect token."""
        scores = torch.zeros(len(examples), 4)
        for batch in batches(examples, Random(0)):
            windows = [examples[index].ids for index in batch]
            intent, planted = self(windows)
            peak = planted.masked_fill(_pad(windows, 0) == 0, -1e4).amax(1, keepdim=True)
            scores[batch] = torch.cat([intent, peak], 1).sigmoid()
        return scores


def batches(examples: Sequence[Example], rng: Random) -> Iterator[list[int]]:
    """Indices in batches of like length, which wastes little on padding."""
    order = sorted(range(len(examples)), key=lambda i: (len(examples[i].ids) // 3, rng.random()))
    groups: list[list[int]] = [[]]
    for index in order:
        if len(groups[-1]) * (len(examples[index].ids) + 8) > _BATCH_TOKENS:
            groups.append([])
        groups[-1].append(index)
    rng.shuffle(groups)
    return filter(None, groups)


def _pad(rows: Sequence[list], filler: float) -> Tensor:
    width = max(map(len, rows))
    return torch.tensor([row + [filler] * (width - len(row)) for row in rows])


def _masked_loss(logits: Tensor, targets: Tensor) -> Tensor:
    losses = binary_cross_entropy_with_logits(logits, targets.clamp(min=0), reduction="none")
    return losses * (targets != _UNLABELLED)
