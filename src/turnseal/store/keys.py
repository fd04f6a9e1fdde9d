"""The key file: a list of keys for each purpose, newest first."""

import os
import secrets
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Literal, get_args

import msgspec

from turnseal.errors import Unavailable

Purpose = Literal["wrap", "seal", "audit"]
PURPOSES: tuple[Purpose, ...] = get_args(Purpose)


class Key(msgspec.Struct, frozen=True):
    id: str
    secret: bytes

    def __repr__(self) -> str:
        return f"Key({self.id})"


class _KeyFile(msgspec.Struct):
    format: Literal[1]
    keys: dict[Purpose, list[Key]]


class Keyring:
    """Follows the file, so a rotation reaches running workers. With no path, lives in memory."""

    def __init__(self, path: Path | None, *, create: bool) -> None:
        self.path = path
        self._stamp: tuple[int, int] | None = None
        self._keys = {purpose: [_new_key()] for purpose in PURPOSES}
        if path and create and not path.exists():
            self._write(self._keys, _link_unless_present)
        self._refresh()

    def current(self, purpose: Purpose) -> Key:
        self._refresh()
        return self._keys[purpose][0]

    def find(self, purpose: Purpose, key_id: str) -> Key | None:
        self._refresh()
        return next((key for key in self._keys[purpose] if key.id == key_id), None)

    def rotate(self) -> None:
        self._refresh()
        self._write({name: [_new_key(), *keys] for name, keys in self._keys.items()}, os.replace)

    def retire(self) -> None:
        """Forget old keys, except the audit keys that old events need."""
        self._refresh()
        kept = {name: keys if name == "audit" else keys[:1] for name, keys in self._keys.items()}
        self._write(kept, os.replace)

    def _refresh(self) -> None:
        if self.path is None:
            return
        try:
            status = os.stat(self.path)
            if (status.st_ino, status.st_mtime_ns) == self._stamp:
                return
            if os.name == "posix" and status.st_mode & 0o077:
                raise Unavailable(f"Others can read the key file: run chmod 600 {self.path}")
            keys = msgspec.json.decode(self.path.read_text("utf-8-sig"), type=_KeyFile).keys
            if not all(keys.get(purpose) for purpose in PURPOSES):
                raise ValueError("a purpose has no key")
        except (OSError, ValueError) as error:
            raise Unavailable(
                f"Can't read the key file {self.path}: {error}. The store can't be opened "
                "without it: restore it from a backup, or set `key_file` to where it is."
            ) from error
        self._keys, self._stamp = keys, (status.st_ino, status.st_mtime_ns)

    def _write(self, keys: dict[Purpose, list[Key]], install: Callable[[str, Path], None]) -> None:
        if self.path is None:
            self._keys = keys
            return
        descriptor, draft = tempfile.mkstemp(dir=self.path.parent)  # made with mode 0600
        try:
            with open(descriptor, "wb") as file:
                file.write(msgspec.json.format(msgspec.json.encode(_KeyFile(1, keys))))
                file.flush()
                os.fsync(descriptor)
            install(draft, self.path)
        finally:
            Path(draft).unlink(missing_ok=True)
        if os.name == "posix":  # the new name must be on disk before anything depends on it
            folder = os.open(self.path.parent, os.O_RDONLY)
            os.fsync(folder)
            os.close(folder)


def _new_key() -> Key:
    return Key(secrets.token_hex(4), secrets.token_bytes(32))


def _link_unless_present(draft: str, path: Path) -> None:
    try:
        os.link(draft, path)
    except FileExistsError:
        return  # another worker started at the same moment, and its keys stand
