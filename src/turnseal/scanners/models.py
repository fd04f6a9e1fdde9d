"""Find a model in a folder or on the Hugging Face hub, and load it once."""

import functools
import re
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from turnseal.errors import ConfigError
from turnseal.scanners.detector import SHIPPED_MODEL, Detector, ModelError
from turnseal.scanners.matcher import Entity

if TYPE_CHECKING:
    from turnseal.scanners.transformer import Transformer

Source = str | Path

_HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_WEIGHTS = ("model.onnx", "onnx/model_quantized.onnx", "onnx/model.onnx")
_TOKENIZERS = ("tokenizer.json", "onnx/tokenizer.json")
_DESCRIPTIONS = ("thresholds.json", "config.json")  # a detector's, or any other model's
_LOADING = threading.Lock()


def detector(source: Source | None = None) -> Detector:
    """The one Detector for a folder. Sharing it shares its cache, so a text is read once."""
    folder = SHIPPED_MODEL if source is None else locate(source)
    with _LOADING:
        return _detector(folder.resolve())


def is_detector(source: Source) -> bool:
    return (locate(source) / "thresholds.json").is_file()


def transformer(source: Source) -> "Transformer":
    folder = locate(source)
    with _LOADING:
        return _transformer(folder.resolve())


def tagger(source: Source) -> Callable[[str], list[Entity]]:
    model = transformer(source)
    model.expect("a named-entity model", per_token=True, labelled=True)
    return model.entities


def locate(source: Source) -> Path:
    if not isinstance(source, str | Path):
        raise ConfigError(f"a model is a folder or a hub id, not a {type(source).__name__}")
    if Path(source).is_dir():
        return Path(source)
    if isinstance(source, str) and _HUB_ID.fullmatch(source):
        return _download(source)
    raise ConfigError(f"there is no model folder at {source}")


@functools.cache
def _detector(folder: Path) -> Detector:
    try:
        return Detector(folder)
    except ModelError as error:
        raise ConfigError(str(error)) from error


@functools.cache
def _transformer(folder: Path) -> "Transformer":
    from turnseal.scanners.transformer import Transformer

    weights, tokenizer = _first(folder, _WEIGHTS), _first(folder, _TOKENIZERS)
    try:
        return Transformer(weights, tokenizer, folder / "config.json")
    except Exception as error:  # onnxruntime's errors have no narrower base class.
        raise ConfigError(f"can't load the model in {folder}: {error}") from error


def _first(folder: Path, names: Sequence[str]) -> Path:
    for name in names:
        if (folder / name).is_file():
            return folder / name
    raise ConfigError(f"the model in {folder} needs {' or '.join(names)}")


@functools.cache
def _download(hub_id: str) -> Path:
    """Files already in the hub's cache are used without asking the network."""
    from huggingface_hub import hf_hub_download

    def fetch(names: Sequence[str]) -> Path:
        for cached in (True, False):
            for name in names:
                try:
                    file = Path(hf_hub_download(hub_id, name, local_files_only=cached))
                except Exception as error:  # The hub client's errors differ between versions.
                    failure = error
                else:
                    return file.parents[name.count("/")]
        raise ConfigError(
            f"{hub_id} is not a folder, and its {' or '.join(names)} could not be fetched from the "
            f"Hugging Face hub ({type(failure).__name__}). Name a folder that holds an ONNX model."
        ) from failure

    folder = fetch(_WEIGHTS)
    fetch((*_TOKENIZERS, "vocab.txt"))
    fetch(_DESCRIPTIONS)
    if (folder / "thresholds.json").is_file():
        fetch(["vocab.txt"])
    return folder
