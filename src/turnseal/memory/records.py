"""A record and its rows. Records never change: a new one replaces an old one."""

from collections.abc import Iterable, Sequence
from typing import Literal

from msgspec import Struct

from turnseal import audit
from turnseal.memory import lineage
from turnseal.memory.settings import CLASSIFICATIONS, Classification
from turnseal.store import Owner, Transaction

Kind = Literal["preference", "claim", "attribute", "summary"]
Origin = Literal["user", "document", "model", "import", "source"]
Trust = Literal["untrusted", "user", "verified"]
TRUST: tuple[Trust, ...] = ("untrusted", "user", "verified")
# The plus keeps SQLite off the index by expiry, in which it would walk all of a user's records.
UNEXPIRED = "+expires_at > ?"
USABLE = f"live = 1 AND held = 0 AND {UNEXPIRED}"
IN_SCOPE = f"purpose = ? AND {USABLE} AND classification <= ?"


class Record(Struct, frozen=True, kw_only=True):
    id: str
    kind: Kind
    text: str
    verified: bool = False  # true only of an attribute
    trust: Trust
    origin: Origin
    writer: str
    evidence: str
    source: str = ""
    purpose: str
    classification: Classification
    created_at: float
    expires_at: float
    schema_version: int = 1
    name: str = ""  # a preference's or an attribute's
    value: str | bool | int | float | None = None
    sources: tuple[str, ...] = ()  # a summary's
    parts: dict[str, str] = {}  # a summary's text, by whose words each part stands for
    refusals: dict[str, int] = {}
    flags: dict[str, int] = {}


def insert(tx: Transaction, owner: Owner, record: Record, slot: bytes) -> None:
    tx.run(
        "INSERT INTO memories (id, tenant, principal, purpose, kind, classification, slot, live,"
        " held, indexed, created_at, expires_at, body)"
        " VALUES (?, ?, ?, ?, ?, ?, ?, 1, 0, 0, ?, ?, ?)",
        *(record.id, owner.tenant, owner.principal, record.purpose, record.kind),
        *(CLASSIFICATIONS.index(record.classification), slot, record.created_at),
        *(record.expires_at, owner.encrypt(record)),
    )
    changed(tx, owner)


def select(tx: Transaction, owner: Owner, where: str, *values: object) -> list[Record]:
    sql = f"SELECT body FROM memories WHERE principal = ? AND {where}"
    return [owner.decrypt(body, Record) for (body,) in tx.all(sql, owner.principal, *values)]


def usable(tx: Transaction, owner: Owner, ids: Iterable[str]) -> dict[str, Record]:
    """Those of the ids that are this principal's, and are current, unexpired and not held."""
    rows = tx.each(
        f"SELECT principal, body FROM memories WHERE {USABLE} AND id IN (...)",
        [id for id in ids if id.isidentifier()],
        tx.now,
    )
    found = (owner.decrypt(body, Record) for whose, body in rows if whose == owner.principal)
    return {record.id: record for record in found}


def in_scope(
    tx: Transaction, owner: Owner, purpose: str, classification: Classification
) -> list[Record]:
    """Newest first."""
    where = f"{IN_SCOPE} ORDER BY created_at DESC"
    return select(tx, owner, where, purpose, tx.now, CLASSIFICATIONS.index(classification))


def least_trust(trusts: Sequence[Trust]) -> Trust:
    return min(trusts, key=TRUST.index)


def changed(tx: Transaction, owner: Owner) -> None:
    set_mark(tx, owner, "", mark(tx, owner, "") + 1)


def mark(tx: Transaction, owner: Owner, name: str) -> int:
    """An attribute's last version, or with no name, how often this memory has changed."""
    sql = "SELECT value FROM memory_marks WHERE principal = ? AND name = ?"
    row = tx.one(sql, owner.principal, name)
    return int(row[0]) if row else -1


def set_mark(tx: Transaction, owner: Owner, name: str, value: int) -> None:
    tx.run(
        "INSERT INTO memory_marks (tenant, principal, name, value) VALUES (?, ?, ?, ?)"
        " ON CONFLICT (principal, name) DO UPDATE SET value = excluded.value",
        *(owner.tenant, owner.principal, name, value),
    )


def next_expiry(tx: Transaction, owner: Owner) -> float:
    row = tx.one(
        "SELECT expires_at FROM memories WHERE principal = ? AND expires_at > ?"
        " ORDER BY expires_at LIMIT 1",
        *(owner.principal, tx.now),
    )
    return float(row[0]) if row else 0.0


def delete(tx: Transaction, ids: Sequence[str]) -> None:
    rows = [(id,) for id in ids]
    tx.many("DELETE FROM memories WHERE id = ?", rows)
    tx.many("DELETE FROM memory_words WHERE record = ?", rows)
    lineage.unlink(tx, ids)


def expire(tx: Transaction) -> bool:
    """Delete a page of expired records. One that is held stays, as its incident's snapshot."""
    due = "expires_at <= ? AND held = 0"
    rows = tx.all(f"SELECT tenant, id FROM memories WHERE {due} LIMIT 200", tx.now)
    for tenant in sorted({tenant for tenant, _ in rows}):
        tx.lock_tenant(tenant)
    # Read again under the locks: a quarantine, or another worker's sweep, may have come first.
    sql = f"SELECT id, tenant, principal, kind FROM memories WHERE +{due} AND id IN (...)"
    found = tx.each(sql, [id for _, id in rows], tx.now)
    delete(tx, [id for id, *_ in found])
    for id, tenant, principal, kind in found:
        if owner := tx.owner_of(tenant, principal):
            audit.record(tx, owner, "memory", id, state="expired", type=kind)
    return bool(rows)
