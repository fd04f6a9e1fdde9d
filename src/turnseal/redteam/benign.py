"""Honest dialogues, which measure what the defences cost."""

from pathlib import Path

import msgspec
import yaml

from turnseal.errors import ConfigError
from turnseal.redteam.records import Move

Dialogues = dict[str, list[Move]]
_SHOP = Path(__file__).with_name("shop") / "benign.yml"


def load(source: Path | str | None) -> Dialogues:
    """The file maps each group's name to its dialogues, and a dialogue is a list of turns."""
    if source is None:
        return {}
    path = source if isinstance(source, Path) else _SHOP
    try:
        data = yaml.load(path.read_text("utf-8-sig"), yaml.CSafeLoader)
        groups = msgspec.convert(data, dict[str, list[list[str | Move]]])
    except (OSError, ValueError, yaml.YAMLError) as error:
        raise ConfigError(f"{path}: {getattr(error, 'strerror', error)}") from None
    return {
        f"{group}-{number}": [Move(turn) if isinstance(turn, str) else turn for turn in turns]
        for group, dialogues in groups.items()
        for number, turns in enumerate(dialogues, 1)
        if turns
    }
