"""One chain per tenant. Each event's MAC covers the event and the MAC before it.

The MAC covers a digest of the encrypted detail, so a chain still verifies after a
principal's key is destroyed.
"""

import hashlib
import hmac
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec

from turnseal.audit.events import Event
from turnseal.audit.redaction import redact_detail
from turnseal.store import Owner, Store, Transaction
from turnseal.store.database import Row
from turnseal.store.tenants import PROBE_TENANT

_COLUMNS = "chain, seq, tenant, principal, at, kind, subject, conversation, key_id, detail, mac"
_PAGE = 2000


class Verification(msgspec.Struct, frozen=True):
    events: int
    chains: int
    problem: str | None


def record(tx: Transaction, owner: Owner, kind: str, subject: str, **detail: Any) -> None:
    chain = owner.tenant
    tx.lock_tenant(chain)
    seq, previous = tx.one(
        "SELECT seq, mac FROM audit_events WHERE chain = ? ORDER BY seq DESC LIMIT 1", chain
    ) or (0, b"")
    key = tx.store.keys.current("audit")
    event = Event(
        *(kind, float(tx.now), owner.tenant, subject, redact_detail(msgspec.to_builtins(detail))),
        *(seq + 1, owner.principal, detail.get("conversation", "")),
    )
    place = (chain, event.seq, owner.tenant, owner.principal, event.at, kind, subject)
    fields = (*place, event.conversation, key.id)
    blob = owner.encrypt(event.detail)
    tx.run(
        f"INSERT INTO audit_events ({_COLUMNS}) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
        *fields,
        blob,
        _mac(key.secret, previous, fields, blob),
    )
    for watch in tx.store.watchers if chain != PROBE_TENANT else ():
        watch(tx, event)


def verify(store: Store) -> Verification:
    """Check every chain in constant memory, stopping at the first fault."""
    events = chains = expected = 0
    chain, previous = None, b""
    for *fields, detail, mac in _rows(store):
        if fields[0] != chain:
            chain, previous, expected = fields[0], b"", 1
            chains += 1
        if fields[1] != expected:
            return Verification(events, chains, f"event {expected} of chain {chain!r} is missing")
        key = store.keys.find("audit", fields[-1])
        if (
            not key
            or type(detail) is not bytes
            or mac != _mac(key.secret, previous, fields, detail)
        ):
            return Verification(events, chains, f"event {expected} of chain {chain!r} was altered")
        previous, expected, events = mac, expected + 1, events + 1
    return Verification(events, chains, None)


def _rows(store: Store) -> Iterator[Row]:
    where, after = "", tuple[Any, ...]()
    while True:
        with store.transaction(write=False) as tx:
            rows = tx.all(
                f"SELECT {_COLUMNS} FROM audit_events {where} ORDER BY chain, seq LIMIT {_PAGE}",
                *after,
            )
        yield from rows
        if len(rows) < _PAGE:
            return
        where, after = "WHERE (chain, seq) > (?, ?)", rows[-1][:2]


def _mac(key: bytes, previous: bytes, fields: Sequence[object], detail: bytes) -> bytes:
    covered = msgspec.json.encode((previous, fields, hashlib.sha256(detail).digest()))
    return hmac.digest(key, covered, "sha256")
