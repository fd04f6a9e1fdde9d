"""Looking after the store as a whole: move it, back it up, restore it, and stage its keys."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import sqlalchemy

from turnseal import audit
from turnseal.errors import InvalidInput, Unavailable
from turnseal.gate import approvals, controls
from turnseal.guard.access import Access, require
from turnseal.identity import EVERY_TENANT
from turnseal.store import Store, Transaction, engine, keys, sqlite, transfer


@dataclass(frozen=True)
class Copied:
    rows: int
    log: audit.Verification  # of the copy
    key_file: Path


def back_up(access: Access, file: Path, key_file: Path | None = None) -> Copied:
    with access.acting("admin") as (tx, me):
        require(me, EVERY_TENANT)
        _record(tx, "backup", by=me.name)
    url, key_file = _url_of(file), key_file or Path(f"{file}.keys")
    with _failing("Nothing was backed up"):
        rows = transfer.copy(access.store, url, key_file)
    return _checked(url, key_file, rows)


def move(access: Access, target: str, key_file: Path) -> Copied:
    url, store = engine.parse_url(target), access.store
    if not store.embedded or url.drivername == "sqlite":
        raise InvalidInput("`move` goes from SQLite to PostgreSQL. Otherwise, back up and restore.")
    with access.acting("admin") as (_, me):
        require(me, EVERY_TENANT)
    with _failing("The move failed. Run it again"):
        rows = transfer.move(store, url, key_file)
    with closing(_open(url, key_file)) as moved, moved.transaction() as tx:
        _record(tx, "moved", by=me.name)
    return _checked(url, key_file, rows)


def restore(file: Path, its_keys: Path | None, target: str, key_file: Path | None) -> Copied:
    """The backup is only read. A copy of it is brought to today's format and made safe."""
    url = engine.parse_url(target)
    key_file = key_file or Path(f"{sqlite.file_of(url)}.keys")
    with _failing("Nothing was restored"), tempfile.TemporaryDirectory() as folder:
        draft, draft_keys = Path(folder, "backup.db"), Path(folder, "backup.keys")
        shutil.copyfile(file, draft)
        if (log := Path(f"{file}-wal")).exists():  # a disk's snapshot of a live store has one
            shutil.copyfile(log, f"{draft}-wal")
        its_keys = its_keys or Path(f"{file}.keys")
        keys.install(draft_keys, keys.read(its_keys))
        try:
            store = _open(_url_of(draft), draft_keys)
        except Unavailable as error:  # about the files that the operator named
            told = str(error).replace(str(draft), str(file)).replace(str(draft_keys), str(its_keys))
            raise Unavailable(told) from error
        with closing(store):
            with store.transaction() as tx:
                _distrust(tx, file.name)
            rows = transfer.copy(store, url, key_file)
    return _checked(url, key_file, rows)


def stage_keys(access: Access) -> None:
    with access.acting("admin") as (tx, me):
        require(me, EVERY_TENANT)
        tx.lock("keys")
        access.store.keys.stage()
        audit.record(tx, tx.owner(EVERY_TENANT), "keys", "", state="staged", by=me.name)


def _distrust(tx: Transaction, name: str) -> None:
    """Whatever was open at the backup may have been used since."""
    _record(tx, "restored", by="restore", backup=name)
    for machine in (approvals.MACHINE, approvals.CASES):
        for state, end in machine.lapses.items():
            while cases := machine.select(tx, "state = ? LIMIT 500", state):
                for case in cases:
                    if case.state == state:
                        machine.move(tx, case, end, by="restore")
    for control in controls.listing(tx):
        if control.kind == "grant":
            controls.lift(tx, control, by="restore")
    tx.run("DELETE FROM sessions")
    reason = f"restored from {name}: later spending, revocations and erasures are not in it"
    controls.impose(tx, tx.owner(EVERY_TENANT), "freeze", by="restore", reason=reason)


def _record(tx: Transaction, state: str, **detail: str) -> None:
    audit.record(tx, tx.owner(EVERY_TENANT), "store", "", state=state, **detail)


def _checked(url: sqlalchemy.URL, key_file: Path, rows: int) -> Copied:
    with closing(_open(url, key_file)) as store:
        return Copied(rows, audit.verify(store), key_file)


def _open(url: sqlalchemy.URL, key_file: Path) -> Store:
    return Store(url, key_file, create=False)


def _url_of(file: Path) -> sqlalchemy.URL:
    return sqlalchemy.URL.create("sqlite", database=str(file.absolute()))


@contextmanager
def _failing(outcome: str) -> Iterator[None]:
    try:
        yield
    except (OSError, sqlalchemy.exc.SQLAlchemyError) as error:
        cause = str(getattr(error, "orig", error)).strip().partition("\n")[0]
        raise Unavailable(f"{outcome}: {cause}") from error
