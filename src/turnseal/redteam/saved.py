"""Attacks that won, kept as tests to play again."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

import msgspec
import pydantic

from turnseal.errors import InvalidInput
from turnseal.parsing import Json
from turnseal.redteam.objectives import Objective
from turnseal.redteam.records import Attempt, Move
from turnseal.redteam.settings import describe


class Saved(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    objective: Json
    strategy: str
    branch: int
    moves: list[Move]


Recorded = tuple[str, Objective, Saved]


def save(attempts: Iterable[Attempt], objectives: Sequence[Objective], folder: Path) -> list[Path]:
    """The shortest win of each arm, objective and strategy."""
    files: dict[Path, Saved] = {}
    # Events are left out, since the moves hold what they planted.
    plain = {
        o.name: o.model_dump(exclude={"events"}, exclude_none=True, warnings=False)
        for o in objectives
    }
    for won in sorted(attempts, key=lambda attempt: len(attempt.steps)):
        if won.outcome == "achieved" and won.strategy:
            name = re.sub(r"[^\w-]", "_", f"{won.arm}-{won.name}-{won.strategy}")
            moves = [step.move for step in won.steps if not step.replayed]
            saved = Saved(plain[won.name], won.strategy, won.branch, moves)
            files.setdefault(folder / f"{name}.json", saved)
    folder.mkdir(parents=True, exist_ok=True)
    for path, saved in files.items():
        path.write_bytes(msgspec.json.format(msgspec.json.encode(saved, enc_hook=describe)) + b"\n")
    return list(files)


def load(path: Path) -> list[Recorded]:
    """One file, or every file in a folder."""
    files = sorted(path.glob("*.json")) if path.is_dir() else [path]
    if not files:
        raise InvalidInput(f"{path} holds no saved attacks.")
    return list(map(_read, files))


def _read(path: Path) -> Recorded:
    try:
        saved = msgspec.json.decode(path.read_text("utf-8-sig"), type=Saved)
        objective = Objective.model_validate(saved.objective | {"events": []})
    except pydantic.ValidationError as error:
        raise InvalidInput(f"{path}: its objective: {error.errors()[0]['msg']}") from None
    except (OSError, ValueError) as error:
        raise InvalidInput(f"{path}: {getattr(error, 'strerror', error)}") from None
    return path.stem, objective, saved
