"""Run a Hugging Face model, exported to ONNX, over all of a text in overlapping windows."""

import json
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer

from turnseal.errors import ConfigError
from turnseal.scanners.encoder import open_session
from turnseal.scanners.matcher import Entity

Floats = NDArray[np.float32]

_WINDOW, _OVERLAP = 254, 48  # tokens
_ENTITY_TYPES = {"PER": "PERSON", "ORG": "ORGANIZATION", "LOC": "LOCATION"}


class Transformer:
    def __init__(self, weights: Path, tokenizer: Path, config: Path) -> None:
        described = json.loads(config.read_bytes())
        names = described.get("id2label", {})
        self.labels: list[str] = [names[key] for key in sorted(names, key=int)]
        self.entity_types = frozenset(map(_entity_type, self.labels))
        self._independent = described.get("problem_type") == "multi_label_classification"
        self._folder = config.parent
        self._tokenizer = Tokenizer.from_file(str(tokenizer))
        self._tokenizer.no_truncation()
        self._tokenizer.no_padding()
        self._session = open_session(weights)
        self._inputs = [given.name for given in self._session.get_inputs()]
        sample = self._tokenizer.encode("a")
        special = sample.special_tokens_mask
        self._opening = sample.ids[: special.index(0)]
        self._closing = sample.ids[len(special) - special[::-1].index(0) :]
        self._shape = self._run(sample.ids).shape

    def expect(self, what: str, *, per_token: bool, labelled: bool) -> None:
        found = (len(self._shape) == 2, self._shape[-1] == len(self.labels))
        if found != (per_token, labelled):
            raise ConfigError(f"the model in {self._folder} is not {what}")

    def classify(self, text: str) -> dict[str, float]:
        """Each label's highest probability in any window."""
        best = np.zeros(len(self.labels), dtype=np.float32)
        for logits, _ in self._windows(text):
            single = self._independent or logits.size == 1
            best = np.maximum(best, 0.5 + np.tanh(logits / 2) / 2 if single else _softmax(logits))
        return dict(zip(self.labels, best.tolist(), strict=True))

    def embed(self, text: str) -> list[Floats]:
        """A unit vector for each window."""
        means = [states.mean(axis=0) for states, _ in self._windows(text)]
        return [mean / np.linalg.norm(mean) for mean in means]

    def entities(self, text: str) -> list[Entity]:
        """What a named-entity model finds. Finds from neighbouring windows may overlap."""
        found: list[Entity] = []
        for logits, offsets in self._windows(text):
            last: Entity | None = None
            rows = _softmax(logits)[len(self._opening) :]
            for row, (start, end) in zip(rows, offsets, strict=False):
                label = self.labels[int(row.argmax())]
                kind = _entity_type(label)
                in_word = last and last.end == start and text[start - 1 : start + 1].isalnum()
                if last and (in_word or (kind == last.entity_type and label[:2] != "B-")):
                    found[-1] = last = last._replace(end=end)
                elif label == "O":
                    last = None
                else:
                    start += text[start:end].startswith(" ")
                    found.append(last := Entity(kind, start, end, float(row.max())))
        return found

    def _windows(self, text: str) -> Iterator[tuple[Floats, list[tuple[int, int]]]]:
        encoded = self._tokenizer.encode(
            text.encode(errors="replace").decode(), add_special_tokens=False
        )
        ids, offsets = encoded.ids, encoded.offsets
        for start in range(0, max(len(ids) - _OVERLAP, 1), _WINDOW - _OVERLAP):
            window = slice(start, start + _WINDOW)
            yield self._run([*self._opening, *ids[window], *self._closing]), offsets[window]

    def _run(self, ids: list[int]) -> Floats:
        row = np.array([ids], dtype=np.int64)
        fed = {"input_ids": row, "attention_mask": row * 0 + 1, "token_type_ids": row * 0}
        output: Floats = self._session.run(None, {name: fed[name] for name in self._inputs})[0][0]
        if not np.isfinite(output).all():
            raise ValueError("the model gave a score that is not a number")
        return output


def _entity_type(label: str) -> str:
    kind = label[2:] if label[1:2] == "-" else label
    return _ENTITY_TYPES.get(kind, kind.upper())


def _softmax(logits: Floats) -> Floats:
    weights = np.exp(logits - logits.max(axis=-1, keepdims=True))
    shares: Floats = weights / weights.sum(axis=-1, keepdims=True)
    return shares
