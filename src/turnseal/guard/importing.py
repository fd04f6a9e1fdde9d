"""Bring free-text notes in. Every one becomes an unverified claim, whatever it says."""

import itertools
from collections.abc import Mapping
from typing import IO, Literal

from msgspec import Struct

from turnseal import files
from turnseal.errors import Denied, InvalidInput
from turnseal.guard.core import Core
from turnseal.guard.memory import Memory
from turnseal.identity import Principal
from turnseal.memory import notes
from turnseal.memory.notes import Note
from turnseal.memory.writing import Provenance
from turnseal.store import Transaction

_BATCH = 200


class Imported(Struct, frozen=True):
    place: str
    outcome: Literal["imported", "review", "duplicate", "bad"]
    detail: str  # the record's id, or what is wrong


def import_notes(
    core: Core,
    file: IO[bytes],
    source: str,
    format: notes.Format,
    mapping: Mapping[str, str],
    tenant: str,
    purpose: str | None,
    dry_run: bool,
) -> list[Imported]:
    """One result for each row. Importing a file again adds nothing twice."""
    with files.as_text(file, source) as text:
        rest = iter(list(notes.read(text, format, mapping)))  # a broken file imports nothing
    done, seen = [], set[int]()
    while batch := list(itertools.islice(rest, _BATCH)):
        with core.store.transaction(keep=not dry_run) as tx:
            done += [_one(core, tx, row, source, tenant, purpose, seen) for row in batch]
    unsaved = (r if r.outcome == "bad" else Imported(r.place, r.outcome, "") for r in done)
    return list(unsaved) if dry_run else done


def _one(
    core: Core,
    tx: Transaction,
    row: tuple[str, Note | InvalidInput],
    source: str,
    tenant: str,
    purpose: str | None,
    seen: set[int],
) -> Imported:
    place, note = row
    try:
        if isinstance(note, InvalidInput):
            raise note
        memory = Memory(core, Principal(note.user, tenant), note.purpose or purpose)
        provenance = Provenance("import", "import", note.id or f"{source}, {place}", source)
        record = memory.writer(tx, provenance).claim(note.text)
    except (InvalidInput, Denied) as error:
        return Imported(place, "bad", str(error))
    # A dry run keeps no batch, so repeats within the file are counted here.
    key, count = hash((note.user, memory.purpose, note.text)), len(seen)
    seen.add(key)
    if record.created_at < tx.now or len(seen) == count:
        return Imported(place, "duplicate", record.id)
    return Imported(place, "review" if record.flags else "imported", record.id)
