"""Copy a whole store, a few rows at a time and all or nothing. A backup is a SQLite store."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from turnseal.errors import Conflict, Unavailable
from turnseal.store import engine, keys, migrations, sqlite
from turnseal.store.database import Store

_BATCH = 100  # rows, of which one may hold megabytes
_MARK = "moved"


def copy(store: Store, target: sa.URL, key_file: Path) -> int:
    """As it was at one moment, while it goes on being used. Returns the number of rows."""
    with _connected(store.url) as source:
        engine.take_snapshot(source)
        return _fill(store, source, target, key_file, before_commit=lambda: None)


def move(store: Store, target: sa.URL, key_file: Path) -> int:
    """Writers wait during the copy, and are refused for good before the target can be used.
    So at no moment can a budget or an approval be spent in both."""
    name = engine.shown(target)
    with _connected(store.url) as source:
        engine.lock_whole(source)
        moved = source.exec_driver_sql(f"SELECT target, notice FROM {_MARK}").first()
        if moved and moved[0] != name:  # the same target may be tried again, after a crash
            raise Conflict(moved[1])

        def close_source() -> None:
            if not moved:
                _fence(source, name)
            source.commit()

        return _fill(store, source, target, key_file, before_commit=close_source)


def _fill(
    store: Store,
    source: sa.Connection,
    url: sa.URL,
    key_file: Path,
    *,
    before_commit: Callable[[], None],
) -> int:
    source.exec_driver_sql("SELECT 1 FROM principals LIMIT 1").all()  # fixes the snapshot
    secrets = store.keys.contents()  # after it, and before a rotation can retire what it needs
    with _empty(url) as target:
        if key_file.exists():  # refuse other keys now, and not after a long copy
            keys.install(key_file, secrets)
        migrations.migrate(target)
        rows = sum(_copy_table(source, target, table) for table in _tables(target))
        keys.install(key_file, secrets)
        before_commit()
        target.commit()
    return rows


@contextmanager
def _connected(url: sa.URL) -> Iterator[sa.Connection]:
    opened = engine.connect(url)
    try:
        with opened.connect() as connection:
            yield connection
    finally:
        opened.dispose()


@contextmanager
def _empty(url: sa.URL) -> Iterator[sa.Connection]:
    """A transaction on a database with no tables. A failure leaves no new file behind."""
    path = sqlite.file_of(url)
    if url.drivername == "sqlite" and path is None:
        raise Conflict("A copy in memory would be lost. Name a file.")
    for file in (path, Path(f"{path}-wal")) if path else ():
        if file.exists() and file.stat().st_size:
            raise Conflict(f"{file} exists, and nothing is overwritten. Name a new file.")
    with _connected(url) as target:
        if path:  # a write-ahead log would hold the whole copy a second time
            target.exec_driver_sql("PRAGMA journal_mode=DELETE")
        engine.lock_whole(target)
        if sa.inspect(target).get_table_names():
            raise Conflict(
                f"{engine.shown(url)} is not empty, and nothing is overwritten. Make a new "
                "database, and start no server on it until this is done."
            )
        try:
            yield target
        except BaseException:
            target.invalidate()
            if path:
                path.unlink(missing_ok=True)
            raise
    if path:
        keys.sync_name(path)


def _tables(connection: sa.Connection) -> list[sa.TableClause]:
    """Those of a fresh schema, so that another application's tables in the source stay out."""
    found = sa.MetaData()
    found.reflect(connection)
    return [
        sa.table(table.name, *(sa.column(column.name) for column in table.columns))
        for table in found.sorted_tables
        if table.name not in (migrations.VERSION_TABLE, _MARK)
    ]


def _copy_table(source: sa.Connection, target: sa.Connection, table: sa.TableClause) -> int:
    names, count, digest = table.columns.keys(), 0, 0
    target.execute(table.delete())  # rows that a migration put there
    for rows in _batches(source, table):
        target.execute(table.insert(), [dict(zip(names, row, strict=True)) for row in rows])
        count, digest = count + len(rows), digest + _digest(rows)
    left = count
    for rows in _batches(target, table):
        left, digest = left - len(rows), digest - _digest(rows)
    if left or digest:
        raise Unavailable(f"The copy of `{table.name}` differs from the original, so none is kept.")
    return count


def _batches(connection: sa.Connection, table: sa.TableClause) -> Iterator[Sequence[Any]]:
    with connection.execute(table.select().execution_options(yield_per=_BATCH)) as result:
        yield from result.partitions()


def _digest(rows: Sequence[Any]) -> int:
    """The same in any order. It looks for accidents: the audit chain looks for forgery."""
    return sum(hash(tuple(row)) for row in rows)


def _fence(source: sa.Connection, target: str) -> None:
    """Triggers also stop the workers that have the file open, at no cost to any other store."""
    notice = f"This store was moved to {target}. Set `store` to that, and restart."
    source.exec_driver_sql(f"INSERT INTO {_MARK} VALUES ('', '', ?, ?)", (target, notice))
    quote, text = source.dialect.identifier_preparer.quote, notice.replace("'", "''")
    for table in sa.inspect(source).get_table_names():
        for action in ("INSERT", "UPDATE", "DELETE"):
            source.exec_driver_sql(
                f"CREATE TRIGGER {quote(f'moved {table} {action}')} BEFORE {action}"
                f" ON {quote(table)} BEGIN SELECT RAISE(ABORT, '{text}'); END"
            )
