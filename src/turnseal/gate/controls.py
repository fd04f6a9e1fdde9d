"""The freeze, the kill switch and grants. They are read from the store on every call."""

from typing import Literal

import msgspec

from turnseal import audit
from turnseal.identity import EVERY_TENANT
from turnseal.store import Owner, Transaction, new_id

Kind = Literal["freeze", "kill", "grant"]
_LIVE = "(expires_at IS NULL OR expires_at > ?)"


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
        "INSERT INTO controls (id, tenant, principal, kind, tool, expires_at, body)"
        " VALUES (?, ?, ?, ?, ?, ?, ?)",
        *(control.id, owner.tenant, owner.principal, kind, tool or "", expires_at),
        tx.owner(owner.tenant).encrypt(control),  # so that it outlasts the user's erasure
    )
    audit.record(tx, owner, kind, control.id, state="on", by=by, reason=reason, tool=tool)
    return _named(tx, control, owner.principal)


def lift(tx: Transaction, control: Control, *, by: str) -> None:
    for tenant, principal in tx.all(
        "DELETE FROM controls WHERE id = ? RETURNING tenant, principal", control.id
    ):
        owner = tx.owner_of(tenant, principal) or tx.owner(tenant)
        audit.record(tx, owner, control.kind, control.id, state="lifted", by=by)


def in_force(tx: Transaction, owner: Owner, tool: str) -> set[Kind]:
    rows = tx.all(
        "SELECT kind FROM controls WHERE principal IN ('', ?) AND tenant IN (?, ?)"
        f" AND tool IN ('', ?) AND {_LIVE}",
        *(owner.principal, owner.tenant, EVERY_TENANT, tool, tx.now),
    )
    return {kind for (kind,) in rows}


def listing(tx: Transaction) -> list[Control]:
    rows = tx.all(f"SELECT tenant, principal, body FROM controls WHERE {_LIVE} ORDER BY id", tx.now)
    return [
        _named(tx, tx.owner(t).decrypt(body, Control), principal) for t, principal, body in rows
    ]


def _named(tx: Transaction, control: Control, principal: str) -> Control:
    owner = tx.owner_of(control.tenant, principal)
    name = tx.name_of(owner).removeprefix("user:") if owner else "(erased)"
    return msgspec.structs.replace(control, user=name or None)
