"""Quarantine. An incident is committed before it spreads, and every read and write finishes a
spreading one first. So after a crash midway, nothing in its lineage can be recalled."""

from collections.abc import Collection
from typing import Literal

from msgspec import Struct

from turnseal.cases import Case, Machine
from turnseal.errors import Conflict, Denied
from turnseal.memory import lineage, records
from turnseal.memory.records import Record
from turnseal.parsing import Json
from turnseal.store import Owner, Transaction


class Cause(Struct, frozen=True):
    by: Literal["record", "writer", "source"]
    name: str
    root: str  # in the lineage
    reason: str
    opened_by: str


class Held(Struct, frozen=True):
    owner: Owner
    record: Record
    live: bool  # it would be recalled, but for a quarantine


MACHINE = Machine(
    kind="incident",
    body=Cause,
    start="spreading",
    moves={"spreading": {"contained"}, "contained": {"released"}},
    lapses={},
)


def open_incident(tx: Transaction, tenant: str, cause: Cause) -> Case[Cause]:
    return MACHINE.open(
        tx, tx.owner(tenant), cause, conversation="", digest=cause.root.encode(), lifetime=None
    )


def settle(tx: Transaction, tenant: str) -> None:
    """Lock the tenant's memory, with every quarantine in full effect."""
    tx.lock_tenant(tenant)
    for incident in MACHINE.select(tx, "state = 'spreading' AND tenant = ?", tenant):
        _spread(tx, incident)


def reach(tx: Transaction, tenant: str, root: str) -> set[str]:
    """The records and conversations that a quarantine of `root` covers."""
    return {root} | lineage.descendants(tx, tenant, [root])


def read(tx: Transaction, tenant: str, ids: Collection[str]) -> list[Held]:
    """Oldest first, so parents come before what was made from them."""
    sql = "SELECT principal, body, live, expires_at FROM memories WHERE id IN (...)"
    owners: dict[str, Owner | None] = {}
    found = []
    for principal, body, live, expires_at in tx.each(sql, ids):
        if principal not in owners:
            owners[principal] = tx.owner_of(tenant, principal)
        if owner := owners[principal]:
            found.append(Held(owner, owner.decrypt(body, Record), live and expires_at > tx.now))
    return sorted(found, key=lambda held: held.record.created_at)


def holds(tx: Transaction, incident: str) -> dict[str, str | None]:
    """Each held id, with the summary that was made to replace it."""
    rows = tx.all("SELECT record, replacement FROM holds WHERE incident = ?", incident)
    return {record: replacement for record, replacement in rows}


def held_among(tx: Transaction, ids: Collection[str]) -> set[str]:
    return {id for (id,) in tx.each("SELECT record FROM holds WHERE record IN (...)", ids)}


def replace(tx: Transaction, incident: str, record: str, replacement: str) -> None:
    sql = "UPDATE holds SET replacement = ? WHERE incident = ? AND record = ?"
    if not tx.run(f"{sql} AND replacement IS NULL", replacement, incident, record):
        raise Conflict(f"{incident} was released or repaired meanwhile.")


def refuse_if_quarantined(tx: Transaction, tenant: str, parents: Collection[str]) -> None:
    """Nothing new comes from a record, writer or source while it is in quarantine."""
    if held_among(tx, parents) or tx.each(
        "SELECT 1 FROM cases WHERE kind = 'incident' AND state = 'contained' AND tenant = ?"
        " AND digest IN (...)",
        [parent.encode() for parent in parents],
        tenant,
    ):
        raise Denied("This would derive from something in quarantine.", rule="quarantine")


def release(tx: Transaction, incident: Case[Cause], *, by: str) -> None:
    MACHINE.move(tx, incident, "released", by=by)
    held = holds(tx, incident.id)
    tx.many("UPDATE memories SET live = 0 WHERE id = ?", [(id,) for id in held.values() if id])
    tx.run("DELETE FROM holds WHERE incident = ?", incident.id)
    _count(tx, incident.owner.tenant, list(held), -1)


def _spread(tx: Transaction, incident: Case[Cause]) -> None:
    tenant = incident.owner.tenant
    ids = reach(tx, tenant, incident.body.root)
    # Records that were deleted are held too: a conversation may have been shown them.
    rows = tx.each("SELECT DISTINCT child, principal FROM lineage WHERE child IN (...)", ids)
    tx.many(
        "INSERT INTO holds (tenant, principal, incident, record) VALUES (?, ?, ?, ?)",
        [(tenant, principal, incident.id, id) for id, principal in rows],
    )
    _count(tx, tenant, [id for id, _ in rows], 1)
    cause = incident.body
    detail: Json = {cause.by: cause.name, "reason": cause.reason, "held": len(rows)}
    MACHINE.move(tx, incident, "contained", by=cause.opened_by, **detail)


def _count(tx: Transaction, tenant: str, ids: Collection[str], step: int) -> None:
    """A record that two incidents hold comes back only when both are released."""
    rows = tx.each(
        "UPDATE memories SET held = held + ? WHERE id IN (...) RETURNING principal", ids, step
    )
    for (principal,) in set(rows):
        if owner := tx.owner_of(tenant, principal):
            records.changed(tx, owner)
