"""The key file: a list of keys for each purpose, newest first, and the next ones if staged."""

import contextlib
import os
import secrets
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Literal, get_args

import msgspec

from turnseal.errors import Conflict, Unavailable

Purpose = Literal["wrap", "seal", "audit"]
PURPOSES: tuple[Purpose, ...] = get_args(Purpose)
_BYTES = 32


class Key(msgspec.Struct, frozen=True):
    id: str
    secret: bytes

    def __post_init__(self) -> None:
        if len(self.secret) != _BYTES:  # HMAC would take even an empty one
            raise ValueError(f"a key must have {_BYTES} bytes")

    def __repr__(self) -> str:
        return f"Key({self.id})"


class KeyFile(msgspec.Struct, frozen=True, omit_defaults=True):
    format: Literal[1]
    keys: dict[Purpose, list[Key]]
    staged: dict[Purpose, Key] = {}  # accepted, but not yet used


class Keyring:
    """Follows the file, so a rotation reaches running workers. With no path, lives in memory."""

    def __init__(self, path: Path | None, *, create: bool) -> None:
        self.path = path
        self._stamp: tuple[int, int] | None = None
        self._file = KeyFile(1, {purpose: [key] for purpose, key in _new_keys().items()})
        if path and create and not path.exists():
            _write(path, self._file, _link_unless_present)
        self.contents()

    def current(self, purpose: Purpose) -> Key:
        return self.contents().keys[purpose][0]

    def find(self, purpose: Purpose, key_id: str) -> Key | None:
        file = self.contents()
        known = (*file.keys[purpose], file.staged.get(purpose))
        return next((key for key in known if key and key.id == key_id), None)

    def is_staged(self, key_id: str) -> bool:
        return any(key.id == key_id for key in self.contents().staged.values())

    def stage(self) -> None:
        """Make the next keys, so that every machine can have them before any machine uses them."""
        file = self.contents()
        self._save(KeyFile(1, file.keys, file.staged or _new_keys()))

    def rotate(self) -> None:
        file = self.contents()
        new = _new_keys() | file.staged
        self._save(KeyFile(1, {name: [new[name], *keys] for name, keys in file.keys.items()}))

    def retire(self) -> None:
        """Forget old keys, except the audit keys that old events need."""
        file = self.contents()
        kept = {name: keys if name == "audit" else keys[:1] for name, keys in file.keys.items()}
        self._save(KeyFile(1, kept, file.staged))

    def contents(self) -> KeyFile:
        if self.path is None:
            return self._file
        try:
            status = os.stat(self.path)
        except OSError as error:
            raise _unreadable(self.path, error) from error
        if (stamp := (status.st_ino, status.st_mtime_ns)) != self._stamp:
            if os.name == "posix" and status.st_mode & 0o077:
                raise Unavailable(f"Others can read the key file: run chmod 600 {self.path}")
            self._file, self._stamp = read(self.path), stamp
        return self._file

    def _save(self, file: KeyFile) -> None:
        if self.path is not None:
            _write(self.path.resolve(), file, os.replace)
        self._file, self._stamp = file, None


def read(path: Path) -> KeyFile:
    try:
        file = msgspec.json.decode(path.read_text("utf-8-sig"), type=KeyFile)
        if not all(file.keys.get(purpose) for purpose in PURPOSES):
            raise ValueError("a purpose has no key")
    except UnicodeError:
        raise _unreadable(path, "it is not UTF-8") from None
    except (OSError, ValueError, msgspec.DecodeError) as error:
        raise _unreadable(path, error) from error
    return file


def install(path: Path, file: KeyFile) -> None:
    """Put a copy of the keys at `path`. Other keys that are there are never overwritten."""
    if not path.exists():
        _write(path, file, _link_unless_present)
    if read(path) != file:
        raise Conflict(f"{path} holds other keys. Move it away, or name another key file.")


def sync_name(path: Path) -> None:
    """A file's new name must be on disk before anything depends on it."""
    if os.name == "posix":
        folder = os.open(path.parent, os.O_RDONLY)
        os.fsync(folder)
        os.close(folder)


def _write(path: Path, file: KeyFile, place: Callable[[str, Path], None]) -> None:
    try:
        descriptor, draft = tempfile.mkstemp(dir=path.parent)  # made with mode 0600
        try:
            with open(descriptor, "wb") as opened:
                opened.write(msgspec.json.format(msgspec.json.encode(file)))
                opened.flush()
                os.fsync(descriptor)
            place(draft, path)
        finally:
            Path(draft).unlink(missing_ok=True)
        sync_name(path)
    except OSError as error:
        raise Unavailable(f"Can't write the key file {path}: {error.strerror}.") from error


def _unreadable(path: Path, cause: object) -> Unavailable:
    return Unavailable(
        f"Can't read the key file {path}: {cause}. The store can't be opened "
        "without it: restore it from a backup, or set `key_file` to where it is."
    )


def _new_keys() -> dict[Purpose, Key]:
    return {purpose: Key(secrets.token_hex(4), secrets.token_bytes(_BYTES)) for purpose in PURPOSES}


def _link_unless_present(draft: str, path: Path) -> None:
    # Another worker may have started at the same moment, and then its keys stand.
    with contextlib.suppress(FileExistsError):
        os.link(draft, path)
