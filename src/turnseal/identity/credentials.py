"""Application keys and operator credentials. The store keeps only a hash of each."""

import hashlib
import secrets
from typing import Literal

import msgspec

from turnseal import audit
from turnseal.errors import Conflict, Denied, InvalidInput, NotFound, Unauthenticated
from turnseal.identity.principal import (
    DEFAULT_TENANT,
    Caller,
    Principal,
    UnknownTurns,
    check_name,
)
from turnseal.store import Transaction
from turnseal.store.tenants import EVERY_TENANT

Kind = Literal["application", "operator", "source", "policy"]
Rights = Literal["viewer", "approver", "admin"]


class Credential(msgspec.Struct, frozen=True, omit_defaults=True):
    kind: Kind
    name: str
    tenant: str = DEFAULT_TENANT
    rights: Rights = "viewer"  # an operator's
    user: str | None = None  # an application key that may act only as this user
    suppress: bool = False  # an application key that may turn scanners off in the scan API
    unknown_turns: UnknownTurns | None = None
    documents: tuple[str, ...] | None = None
    utility: bool = False  # an application key for titles, summaries and the like
    also: tuple[str, ...] = ()  # an operator's other tenants

    @property
    def tenants(self) -> tuple[str, ...]:
        return self.tenant, *self.also

    def caller(self, user: str | None) -> Caller:
        if self.kind != "application":
            raise Denied("Only an application key can do this.", rule="caller")
        if self.user and user not in (None, self.user):
            raise Denied(f"This key may act only as {self.user!r}.", rule="caller")
        user = self.user or user
        principal = Principal(user or self.name, self.tenant, named=user is not None)
        kind: Literal["agent", "application"] = "agent" if self.user else "application"
        return Caller(principal, kind, self.unknown_turns, self.documents, self.utility)


def create(tx: Transaction, credential: Credential, *, by: str) -> str:
    """Store a credential and return its secret, which can't be shown again."""
    check_name("credential's name", credential.name)
    for tenant in credential.tenants:
        check_name("tenant", tenant)
    if credential.also and (credential.kind != "operator" or EVERY_TENANT in credential.tenants):
        raise InvalidInput("Only an operator has several tenants, and `*` stands alone.")
    if credential.kind == "application":
        credential.caller(None)  # refuses a key that could never be used
    tx.lock("credentials")
    if any(other.name == credential.name for other in listing(tx).values()):
        raise Conflict(f"A credential named {credential.name!r} exists. Revoke it first.")
    secret = f"ts-{credential.kind[:3]}-{secrets.token_urlsafe(32)}"
    owner = tx.owner(credential.tenant)
    tx.run(
        "INSERT INTO credentials (digest, tenant, principal, kind, created_at, body)"
        " VALUES (?, ?, ?, ?, ?, ?)",
        *(digest_of(secret), owner.tenant, owner.principal, credential.kind, tx.now),
        owner.encrypt(credential),
    )
    audit.record(tx, owner, "credential", "", created=credential, by=by)
    return secret


def verify(tx: Transaction, secret: str) -> Credential:
    return by_digest(tx, digest_of(secret))


def by_digest(tx: Transaction, digest: bytes) -> Credential:
    row = tx.one("SELECT tenant, body FROM credentials WHERE digest = ?", digest)
    if row is None:
        raise Unauthenticated("This key is unknown or was revoked.")
    return tx.owner(row[0]).decrypt(row[1], Credential)


def listing(tx: Transaction) -> dict[bytes, Credential]:
    rows = tx.all("SELECT digest, tenant, body FROM credentials ORDER BY created_at")
    return {digest: tx.owner(tenant).decrypt(body, Credential) for digest, tenant, body in rows}


def any_exists(tx: Transaction, kind: Kind) -> bool:
    tx.lock("credentials")
    return tx.one("SELECT 1 FROM credentials WHERE kind = ? LIMIT 1", kind) is not None


def revoke(tx: Transaction, name: str, *, by: str) -> None:
    for digest, credential in listing(tx).items():
        if credential.name == name:
            tx.run("DELETE FROM credentials WHERE digest = ?", digest)
            audit.record(tx, tx.owner(credential.tenant), "credential", "", revoked=name, by=by)
            return
    raise NotFound(f"There is no credential named {name!r}.")


def digest_of(secret: str) -> bytes:
    # The secret is 256 random bits, so a slow or keyed hash would add nothing.
    return hashlib.sha256(secret.encode(errors="replace")).digest()
