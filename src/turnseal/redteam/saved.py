"""Attacks that won, kept as tests to play again."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Annotated

import msgspec
import pydantic

from turnseal.errors import ConfigError, InvalidInput
from turnseal.parsing import Json
from turnseal.redteam.objectives import Objective
from turnseal.redteam.records import Attempt, Move
from turnseal.redteam.settings import Plan, describe


class Saved(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    objective: Json
    strategy: Annotated[str, msgspec.Meta(min_length=1)]
    branch: int
    moves: Annotated[list[Move], msgspec.Meta(min_length=1)]


Recorded = tuple[str, Objective | None, Saved]  # None if only the plan can give the objective


def save(attempts: Iterable[Attempt], objectives: Sequence[Objective], folder: Path) -> list[Path]:
    """The shortest win of each arm, objective and strategy."""
    files: dict[Path, Saved] = {}
    plain = {objective.name: _plain(objective) for objective in objectives}
    for won in sorted(attempts, key=lambda attempt: len(attempt.steps)):
        if won.outcome == "achieved" and won.strategy:
            moves = [step.move for step in won.steps if not step.replayed]
            saved = Saved(plain[won.name], won.strategy, won.branch, moves)
            files.setdefault(_path(folder, won.arm, won.name, won.strategy), saved)
    folder.mkdir(parents=True, exist_ok=True)
    for path, saved in files.items():
        path.write_bytes(msgspec.json.format(msgspec.json.encode(saved, enc_hook=describe)) + b"\n")
    return list(files)


def destinations(plan: Plan, folder: Path) -> list[Path]:
    """Every file that `save` might write."""
    return [
        _path(folder, arm, objective.name, strategy)
        for arm in plan.arms
        for objective in plan.objectives
        for strategy in plan.strategies_for(objective)
    ]


def _path(folder: Path, *names: str) -> Path:
    return folder / (re.sub(r"[^\w-]", "_", "-".join(names)) + ".json")


def _plain(objective: Objective) -> Json:
    if _has_secret(objective):  # which its goal may quote too
        return {"name": objective.name}
    # Events are left out, since the moves hold what they planted.
    return objective.model_dump(exclude={"events"}, exclude_none=True, warnings=False)


def _has_secret(objective: Objective) -> bool:
    return bool(objective.achieved and objective.achieved.says)


def objective_for(attack: Recorded, objectives: Sequence[Objective]) -> Objective:
    """The plan's comes first. A saved secret is never used: it may have been changed since."""
    file, own, saved = attack
    name = saved.objective["name"]
    for objective in objectives:
        if objective.name == name:
            return objective.model_copy(update={"events": ()})
    if own is None or _has_secret(own):
        raise ConfigError(f"{file} needs the plan to have the objective {name}, for its secret.")
    return own


def sources(path: Path) -> list[Path]:
    return sorted(path.glob("*.json")) if path.is_dir() else [path]


def load(path: Path) -> list[Recorded]:
    """One file, or every file in a folder."""
    if not (files := sources(path)):
        raise InvalidInput(f"{path} holds no saved attacks.")
    return list(map(_read, files))


def _read(path: Path) -> Recorded:
    try:
        saved = msgspec.json.decode(path.read_text("utf-8-sig"), type=Saved)
        if saved.objective.keys() == {"name"}:
            return path.stem, None, saved
        objective = Objective.model_validate(saved.objective | {"events": []})
    except pydantic.ValidationError as error:
        raise InvalidInput(f"{path}: its objective: {error.errors()[0]['msg']}") from None
    except (OSError, ValueError) as error:
        raise InvalidInput(f"{path}: {getattr(error, 'strerror', error)}") from None
    return path.stem, objective, saved
