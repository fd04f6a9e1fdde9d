"""Pages of events, newest first, at a cost that doesn't grow with the log.

Each index holds one run for each kind, in order of time. A page takes the newest few from each
run, so no filter ever has to pass over events that don't match.
"""

from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from turnseal.audit.events import COLUMNS, EVERYWHERE, GAP, LISTED, Event, opened
from turnseal.audit.query import Position, Query, cursor, span
from turnseal.store import Transaction
from turnseal.store.database import Row
from turnseal.store.tenants import EVERY_TENANT

_WITHIN = "(at, seq) >= (?, ?) AND (at, seq) < (?, ?)"


class Entry(Event, frozen=True):
    user: str  # "" for the tenant's own events, and once erased


class Page(msgspec.Struct, frozen=True):
    events: list[Entry]
    before: str | None  # for the next page, if there is one


class Part(NamedTuple):
    """A part of the log that one index holds."""

    where: str
    values: Sequence[object] = ()


def of_tenant(tenant: str) -> Part:
    return Part("chain = ?", (tenant,))


def of_tenants(tenants: Sequence[str]) -> list[Part]:
    return [Part(EVERYWHERE)] if EVERY_TENANT in tenants else [*map(of_tenant, tenants)]


def of_principal(principal: str) -> Part:
    return Part(f"principal = ? AND principal != '' AND {LISTED}", (principal,))


def holds(tx: Transaction, part: Part) -> bool:
    sql = f"SELECT kind FROM audit_events WHERE {part.where} ORDER BY kind LIMIT 1"
    return tx.one(sql, *part.values) is not None


def distinct(tx: Transaction, column: str, part: Part) -> list[str]:
    """The values of the index's next column, found with one step for each."""
    after = f"SELECT {column} FROM audit_events WHERE {part.where} AND {column} >"
    first = f"ORDER BY {column} LIMIT 1"
    rows = tx.all(
        f"WITH RECURSIVE found(name) AS (SELECT ({after} '' {first}) UNION ALL"
        f" SELECT ({after} name {first}) FROM found WHERE name IS NOT NULL)"
        " SELECT name FROM found WHERE name IS NOT NULL",
        *(*part.values, *part.values),
    )
    return [name for (name,) in rows]


def kinds_in(tx: Transaction, part: Part) -> list[str]:
    return [kind for kind in distinct(tx, "kind", part) if kind != GAP]


def page(
    tx: Transaction, parts: Sequence[Part], query: Query, size: int, *, received: bool = False
) -> Page:
    """`parts` stand for the query's tenant and user. With `received`, those events are in too."""
    start, end = span(query, tx.now)
    if query.subject or query.conversation:
        runs = [_narrow(parts, query)] if parts else []
    else:
        runs = [
            Part(f"audit_events WHERE {part.where} AND kind = ?", (*part.values, kind))
            for part in parts
            for kind in ([query.kind] if query.kind else kinds_in(tx, part))
            if received or kind != "received"
        ]
    newest: list[Position] = []
    used = []
    for run in runs:
        floor = newest[-1] if len(newest) > size else start
        sql = f"SELECT at, seq FROM {run.where} AND {_WITHIN} ORDER BY at DESC, seq DESC"
        if found := tx.all(f"{sql} LIMIT {size + 1}", *run.values, *floor, *end):
            newest = sorted(newest + found, reverse=True)[: size + 1]
            used.append((run, found[0]))
    if not newest:
        return Page([], None)
    # Two tenants' events may share a position, and then both are on the page.
    last = newest[:size][-1]
    rows: list[Row] = []
    for run in (run for run, first in used if first >= last):
        sql = f"SELECT {COLUMNS} FROM {run.where} AND {_WITHIN}"
        rows += tx.all(sql, *run.values, *last, *end)
    return Page(_entries(tx, rows), cursor(last) if len(newest) > size else None)


def _narrow(parts: Sequence[Part], query: Query) -> Part:
    """A subject or a conversation has few events, so the other filters just pass over them."""
    index = "subject = ?" if query.subject else f"conversation = ? AND {LISTED}"
    # The limit, which no table reaches, keeps the database from choosing another index.
    inner = f"SELECT * FROM audit_events WHERE {index} LIMIT {2**62}"
    wheres = (part.where.removesuffix(f" AND {LISTED}") for part in parts)
    conditions = [" OR ".join(f"({where})" for where in wheres)]
    values = [query.subject or query.conversation, *(v for part in parts for v in part.values)]
    for name in ("kind", "conversation"):
        if value := getattr(query, name):
            conditions.append(f"{name} = ?")
            values.append(value)
    return Part(f"({inner}) AS few WHERE ({') AND ('.join(conditions)})", values)


def _entries(tx: Transaction, rows: Sequence[Row]) -> list[Entry]:
    entries = [
        Entry(**msgspec.structs.asdict(event), user=name.removeprefix("user:"))
        for event, name in opened(tx, rows)
    ]
    return sorted(entries, key=lambda entry: (entry.at, entry.seq, entry.tenant), reverse=True)
