"""Events from the identity source, which take back roles that a token still carries."""

from collections.abc import Collection

from turnseal import audit
from turnseal.identity.principal import Principal, check_name
from turnseal.store import Owner, Transaction

VERSION_CLAIM = "roles_version"
_VERSION = ""  # the row that holds the version, where the others hold a role's revocation time


def record_event(
    tx: Transaction, owner: Owner, *, revoked: Collection[str], version: int | None
) -> None:
    for role in revoked:
        check_name("role", role)
    values: dict[str, float] = dict.fromkeys(revoked, tx.now)
    if version is not None:
        values[_VERSION] = version
    tx.lock_tenant(owner.tenant)
    tx.many(
        "INSERT INTO role_events (tenant, principal, role, value) VALUES (?, ?, ?, ?)"
        " ON CONFLICT (principal, role) DO UPDATE SET value = excluded.value"
        " WHERE role_events.value < excluded.value",
        [(owner.tenant, owner.principal, role, value) for role, value in values.items()],
    )
    audit.record(tx, owner, "roles", "", revoked=sorted(revoked), version=version)


def still_held(tx: Transaction, owner: Owner, principal: Principal) -> list[str]:
    """The principal's roles, less those that the source has taken back since they were read."""
    if not principal.roles:
        return []
    rows = tx.all("SELECT role, value FROM role_events WHERE principal = ?", owner.principal)
    events: dict[str, float] = {role: value for role, value in rows}
    version = principal.claims.get(VERSION_CLAIM)
    if _VERSION in events and not (isinstance(version, int) and version >= events[_VERSION]):
        return []
    return sorted(role for role in principal.roles if events.get(role, 0) < principal.as_of)
