"""The freeze, the kill switch and grants. They are read from the store on every call."""

from typing import Literal

import msgspec

from turnseal import audit
from turnseal.identity import EVERY_TENANT
from turnseal.store import Owner, Store, Transaction, new_id
from turnseal.store.clock import is_over
from turnseal.store.database import Row

Kind = Literal["freeze", "kill", "grant"]


class Control(msgspec.Struct, frozen=True):
    id: str
    kind: Kind
    tenant: str
    user: str | None
    tool: str | None
    expires_at: float | None
    by: str
    reason: str


def impose(
    tx: Transaction,
    owner: Owner,
    kind: Kind,
    *,
    by: str,
    reason: str,
    tool: str | None = None,
    lifetime: float | None = None,
) -> Control:
    """It covers whatever `owner` stands for: one principal, a tenant, or every tenant."""
    expires_at = None if lifetime is None else tx.now + lifetime
    control = Control(new_id(kind), kind, owner.tenant, None, tool, expires_at, by, reason)
    tx.run(
        "INSERT INTO controls (id, tenant, principal, kind, tool, since, expires_at, body)"
        " VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
        *(control.id, owner.tenant, owner.principal, kind, tool or "", tx.now, expires_at),
        tx.owner(owner.tenant).encrypt(control),  # so that it outlasts the user's erasure
    )
    tx.precious = True
    audit.record(tx, owner, kind, control.id, state="on", by=by, reason=reason, tool=tool)
    return _named(tx, control, owner.principal)


def lift(tx: Transaction, control: Control, *, by: str) -> None:
    tx.lock_tenant(control.tenant)  # before the row, as the gate does
    for tenant, principal in tx.all(
        "DELETE FROM controls WHERE id = ? RETURNING tenant, principal", control.id
    ):
        owner = tx.owner_of(tenant, principal) or tx.owner(tenant)
        audit.record(tx, owner, control.kind, control.id, state="lifted", by=by)


def in_force(tx: Transaction, owner: Owner, tool: str) -> set[Kind]:
    rows = tx.all(
        "SELECT id, since, expires_at, kind, tenant, body FROM controls WHERE principal IN ('', ?)"
        " AND tenant IN (?, ?) AND tool IN ('', ?)",
        *(owner.principal, owner.tenant, EVERY_TENANT, tool),
    )
    if over := _over(rows, tx.now):
        tx.lock_tenant(owner.tenant)  # before the rows, as every other writer does
        _forget(tx, over)
    kinds = {
        kind
        for id, _, _, kind, tenant, body in rows
        if id not in over and not (kind == "grant" and _gave(tx, owner, tenant, body))
    }
    if "grant" in kinds:
        tx.store.time.check()
    return kinds


def listing(tx: Transaction) -> list[Control]:
    rows = tx.all("SELECT since, expires_at, tenant, principal, body FROM controls ORDER BY id")
    return [
        _named(tx, tx.owner(tenant).decrypt(body, Control), principal)
        for since, until, tenant, principal, body in rows
        if not is_over(since, until, tx.now)
    ]


def forget_over(store: Store) -> None:
    """For the grants that no call has come across."""
    with store.transaction(write=False) as tx:
        rows = tx.all("SELECT id, since, expires_at FROM controls WHERE expires_at IS NOT NULL")
    for id in _over(rows, tx.now):
        with store.transaction() as tx:
            _forget(tx, [id])


def _over(rows: list[Row], now: float) -> list[str]:
    return [id for id, since, until, *_ in rows if is_over(since, until, now)]


def _forget(tx: Transaction, ids: list[str]) -> None:
    """A grant that is over is deleted, so that turning the clock back can't revive it."""
    tx.many("DELETE FROM controls WHERE id = ?", [(id,) for id in sorted(ids)])


def _gave(tx: Transaction, owner: Owner, tenant: str, grant: bytes) -> bool:
    """Nobody approves their own request, not even by granting it to everyone."""
    giver = tx.owner(tenant).decrypt(grant, Control).by
    return tx.name_of(owner).casefold() == f"user:{giver}".casefold()


def _named(tx: Transaction, control: Control, principal: str) -> Control:
    owner = tx.owner_of(control.tenant, principal)
    name = tx.user_of(owner) if owner else "(erased)"
    return msgspec.structs.replace(control, user=name or None)
