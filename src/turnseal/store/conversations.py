"""The row that a conversation's history, risk and gate state all hang from."""

from dataclasses import dataclass
from typing import Literal

from turnseal.errors import NotFound
from turnseal.store.database import Row, Transaction, new_id
from turnseal.store.owner import Owner

Way = Literal["ledger", "sealed", "owned"]
COLUMNS = "c.id, c.way, c.updated_at, c.turns, c.head, c.floor, c.risk, c.calls, c.state"
_LOOKED_AT, _DELETED = 2000, 100  # in one transaction


@dataclass(slots=True)
class Conversation:
    id: str
    way: Way
    updated_at: float
    turns: int = 0  # turns are numbered from 1, across all branches
    head: int = 0  # the turn that an owned conversation continues from
    floor: int = 0  # the model no longer reads turns up to this one
    risk: float = 0.0
    calls: int = 0  # how many tool calls were released
    state: bytes | None = None  # encrypted; None when new, and once expired

    @classmethod
    def new(cls, way: Way, now: float) -> "Conversation":
        return cls(new_id("conv"), way, now)

    @classmethod
    def from_row(cls, row: Row) -> "Conversation":
        return cls(*row)


def find(tx: Transaction, owner: Owner, id: str) -> Conversation | None:
    """Looked up by owner as well as id, so that an id is never a credential."""
    row = tx.one(
        f"SELECT {COLUMNS} FROM conversations c WHERE id = ? AND tenant = ? AND principal = ?",
        id,
        owner.tenant,
        owner.principal,
    )
    return Conversation.from_row(row) if row else None


def get(tx: Transaction, owner: Owner, id: str) -> Conversation:
    conversation = find(tx, owner, id) if id.isidentifier() else None
    if conversation is None:
        raise NotFound(f"This caller has no conversation {id[:60]!r}.")
    return conversation


def save(tx: Transaction, owner: Owner, conversation: Conversation) -> None:
    c = conversation
    tx.run(
        "INSERT INTO conversations"
        " (id, tenant, principal, way, created_at, updated_at, turns, head, floor, risk, calls,"
        " state) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (id) DO UPDATE SET"
        " updated_at = excluded.updated_at, turns = excluded.turns, head = excluded.head,"
        " floor = excluded.floor, risk = excluded.risk, calls = excluded.calls,"
        " state = excluded.state",
        *(c.id, owner.tenant, owner.principal, c.way, tx.now, tx.now),
        *(c.turns, c.head, c.floor, c.risk, c.calls, c.state),
    )


def expire(tx: Transaction, retention: float, after: str) -> tuple[list[str], str | None]:
    """Delete the text of the idle conversations in one page. Returns the ids of those that are
    now wholly gone, and where the next page starts.

    Digests stay for as long again, so that a client is told its history expired.
    """
    # No index says which are idle, since every turn would pay for it.
    page = "SELECT id, updated_at, state FROM conversations WHERE id > ? ORDER BY id LIMIT ?"
    rows = tx.all(
        f"SELECT id, updated_at FROM ({page}) AS page WHERE updated_at < ?"
        f" AND (state IS NOT NULL OR updated_at < ?) ORDER BY id LIMIT {_DELETED}",
        *(after, _LOOKED_AT, tx.now - retention, tx.now - 2 * retention),
    )
    idle = [(id,) for id, _ in rows]
    gone = [(id,) for id, at in rows if at < tx.now - 2 * retention]
    tx.many("UPDATE conversations SET state = NULL WHERE id = ?", idle)
    tx.many("UPDATE turns SET body = NULL WHERE conversation = ?", idle)
    for table in ("origin_texts", "origin_index"):
        tx.many(f"DELETE FROM {table} WHERE conversation = ?", idle)
    for table in ("turns", "calls"):
        tx.many(f"DELETE FROM {table} WHERE conversation = ?", gone)
    tx.many("DELETE FROM conversations WHERE id = ?", gone)
    if len(rows) < _DELETED:
        sql = "SELECT id FROM conversations WHERE id > ? ORDER BY id LIMIT 1 OFFSET ?"
        rows = tx.all(sql, after, _LOOKED_AT - 1)
    return [id for (id,) in gone], rows[-1][0] if rows else None
