"""Honest dialogues, which measure what the defences cost."""

from pathlib import Path

import msgspec

from turnseal import yaml_files
from turnseal.errors import ConfigError
from turnseal.redteam.records import Move

Dialogues = dict[str, list[Move]]
_SHOP = Path(__file__).with_name("shop") / "benign.yml"
_SHAPE = "Write groups of dialogues, such as `returns: [[First turn, Second turn]]`."


def load(source: Path | str | None) -> Dialogues:
    """The file maps each group's name to its dialogues, and a dialogue is a list of turns."""
    if source is None:
        return {}
    path = source if isinstance(source, Path) else _SHOP
    data, _ = yaml_files.read(path)
    try:
        groups = msgspec.convert(data, dict[str, list[list[str | Move]]])
    except msgspec.ValidationError as error:
        raise ConfigError(f"{path}: {error}. {_SHAPE}") from None
    if not any(map(any, groups.values())):
        raise ConfigError(f"{path} holds no dialogues. {_SHAPE}")
    return {
        f"{group}-{number}": [Move(turn) if isinstance(turn, str) else turn for turn in turns]
        for group, dialogues in groups.items()
        for number, turns in enumerate(dialogues, 1)
        if turns
    }
