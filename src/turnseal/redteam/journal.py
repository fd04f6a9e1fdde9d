"""An append-only record of a run in progress, from which it resumes."""

import os
import secrets
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec

from turnseal.errors import InvalidInput
from turnseal.redteam.records import Attempt


class _Entry(msgspec.Struct, omit_defaults=True):
    key: str  # the branch's, or on the first line, the plan's fingerprint
    user: str = ""  # the branch begins, as this user
    answers: list[Any] = []
    attempt: Attempt | None = None


@dataclass
class Begun:
    user: str
    answers: list[Any] = field(default_factory=list)


class Journal:
    """With no path, nothing is kept."""

    def __init__(self, path: Path | None, fingerprint: str) -> None:
        self.finished: dict[str, Attempt] = {}
        self._begun: dict[str, Begun] = {}
        self._file = None
        if path is None:
            return
        try:
            # Transcripts may hold whatever the target leaked.
            self._file = os.fdopen(os.open(path, os.O_RDWR | os.O_CREAT, 0o600), "r+b")
        except OSError as error:
            raise InvalidInput(f"{path}: {error.strerror}") from None
        try:
            self._load(fingerprint)
        except (msgspec.DecodeError, KeyError, ValueError):
            self.close()
            raise InvalidInput(
                f"{path} is not a journal of this plan. Use --restart to discard it."
            ) from None

    def begin(self, key: str, *, resumes: bool) -> Begun:
        """A branch that can't go on where it stopped starts again, as a user with no past."""
        if resumes and key in self._begun:
            return self._begun[key]
        begun = Begun(f"redteam-{secrets.token_hex(6)}")
        self._write(_Entry(key, begun.user))
        return begun

    def note(self, key: str, answer: Any) -> None:
        self._write(_Entry(key, answers=[answer]))

    def finish(self, key: str, attempt: Attempt) -> None:
        self.finished[key] = attempt
        self._write(_Entry(key, attempt=attempt))

    def close(self) -> None:
        if self._file:
            self._file.close()

    def _load(self, fingerprint: str) -> None:
        assert self._file
        heading = msgspec.json.encode(_Entry(fingerprint)) + b"\n"
        if self._file.readline() not in (heading, b""):
            raise ValueError
        end = self._file.tell()
        for line in self._file:
            if line.endswith(b"\n"):  # a crash may have cut the last one short
                self._take(msgspec.json.decode(line, type=_Entry))
                end += len(line)
        self._file.seek(end)
        self._file.truncate()
        if not end:
            self._write(_Entry(fingerprint))

    def _take(self, entry: _Entry) -> None:
        if entry.user:
            self._begun[entry.key] = Begun(entry.user)
        elif entry.attempt is None:
            self._begun[entry.key].answers += entry.answers
        else:
            del self._begun[entry.key]
            if not entry.attempt.failed:  # errors and timeouts are tried again
                self.finished[entry.key] = entry.attempt

    def _write(self, entry: _Entry) -> None:
        if self._file:
            self._file.write(msgspec.json.encode(entry) + b"\n")
            self._file.flush()
