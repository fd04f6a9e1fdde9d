"""An operator's stay in the console. The browser holds a token, and never the credential."""

import secrets

from turnseal import audit
from turnseal.errors import Unauthenticated
from turnseal.identity import credentials
from turnseal.identity.credentials import Credential
from turnseal.store import Transaction

PREFIX = "ts-ses-"
LIFETIME = 12 * 3600


def begin(tx: Transaction, secret: str) -> str:
    me = credentials.verify(tx, secret)
    if me.kind != "operator":
        raise Unauthenticated("That is not an operator's credential.")
    token = PREFIX + secrets.token_urlsafe(32)
    tx.run(
        "INSERT INTO sessions (tenant, principal, digest, credential, expires_at)"
        " VALUES (?, '', ?, ?, ?)",
        *(me.tenant, credentials.digest_of(token), credentials.digest_of(secret)),
        tx.now + LIFETIME,
    )
    audit.record(tx, tx.owner(me.tenant), "access", "", signed="in", by=me.name)
    return token


def verify(tx: Transaction, token: str) -> Credential:
    """Revoking a credential ends its sessions."""
    sql = "SELECT credential FROM sessions WHERE digest = ? AND expires_at > ?"
    row = tx.one(sql, credentials.digest_of(token), tx.now)
    if row is None:
        raise Unauthenticated("This session has ended. Sign in again.")
    return credentials.by_digest(tx, row[0])


def end(tx: Transaction, me: Credential, token: str) -> None:
    tx.run("DELETE FROM sessions WHERE digest = ?", credentials.digest_of(token))
    audit.record(tx, tx.owner(me.tenant), "access", "", signed="out", by=me.name)
