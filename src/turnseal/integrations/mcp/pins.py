"""The lock file: each server's definitions, as they were when first seen or last accepted."""

import difflib
import json
import os
import secrets
from collections.abc import Mapping
from pathlib import Path

import msgspec

from turnseal.errors import ConfigError
from turnseal.parsing import Json

Definitions = dict[str, Json]


class Change(msgspec.Struct, frozen=True):
    server: str
    name: str
    pinned: Json | None
    offered: Json

    @property
    def kind(self) -> str:
        return "is new" if self.pinned is None else "has changed"

    def diff(self) -> list[str]:
        before = _text(self.pinned).splitlines() if self.pinned else []
        after = _text(self.offered).splitlines()
        return list(difflib.unified_diff(before, after, "pinned", "offered", lineterm=""))


class Pins:
    """The file is read for every comparison, so a running proxy sees what a person accepts."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def exist(self) -> bool:
        """Raises if the file is there but can't be used."""
        self._read()
        return self.path.exists()

    def create(self, offered: dict[str, Definitions]) -> bool:
        """Only a first use is trusted. After it, a renamed server would bring any change in."""
        if self.exist():
            return False
        self._write(offered)
        return True

    def changes(self, server: str, offered: Mapping[str, Json]) -> list[Change]:
        pinned = self._read().get(server, {})
        return [
            Change(server, name, pinned.get(name), definition)
            for name, definition in offered.items()
            if _canonical(pinned.get(name)) != _canonical(definition)
        ]

    def accept(self, change: Change) -> None:
        pins = self._read()
        pins.setdefault(change.server, {})[change.name] = change.offered
        self._write(pins)

    def _read(self) -> dict[str, Definitions]:
        try:
            if not (text := self.path.read_text("utf-8-sig")).strip():
                raise ValueError("the file is empty")
            return msgspec.json.decode(text, type=dict[str, Definitions])
        except FileNotFoundError:
            return {}
        except OSError as error:
            raise ConfigError(f"The pins in {self.path} can't be read: {error.strerror}.") from None
        except ValueError as error:
            raise ConfigError(
                f"The pins in {self.path} can't be read: {error}. Restore the file from version "
                "control, or delete it and review every tool again with `turnseal mcp accept`."
            ) from None

    def _write(self, pins: dict[str, Definitions]) -> None:
        draft = self.path.with_name(f".{self.path.name}.{secrets.token_hex(4)}")
        try:
            draft.write_text(_text(pins) + "\n", "utf-8")
            os.replace(draft, self.path)
        except OSError as error:
            raise ConfigError(f"Can't write the pins to {self.path}: {error.strerror}") from None


def _canonical(value: object) -> bytes:
    return msgspec.json.encode(value, order="sorted")  # in Python, True would equal 1


def _text(value: object) -> str:
    # Escaped to ASCII, so that a reviewer sees invisible characters.
    return json.dumps(value, indent=2, sort_keys=True)
