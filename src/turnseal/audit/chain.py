"""One chain per tenant. Each event's MAC covers the event and the MAC before it.

The MAC covers a digest of the encrypted detail, so a chain still verifies after a principal's
key is destroyed. Retention puts one gap in place of each run of events that it deletes. A gap
keeps the run's last `seq` and MAC, and its `detail` is a proof that only the key can make.
"""

import hashlib
import hmac
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, get_type_hints

import msgspec

from turnseal.audit.events import GAP, Event
from turnseal.audit.redaction import redact_detail
from turnseal.store import Owner, Store, Transaction
from turnseal.store.keys import Key
from turnseal.store.tenants import PROBE_TENANT


class Link(NamedTuple):
    """A row of `audit_events`."""

    chain: str
    seq: int
    tenant: str
    principal: str
    at: float
    kind: str
    subject: str
    conversation: str
    key_id: str
    detail: bytes
    mac: bytes


class Altered(Exception):
    """Says where a chain is broken."""


_COLUMNS = ", ".join(Link._fields)
INSERT = f"INSERT INTO audit_events ({_COLUMNS}) VALUES ({', '.join('?' * len(Link._fields))})"
_TYPES = tuple(get_type_hints(Link).values())
_START = Link("", 0, "", "", 0.0, "", "", "", "", b"", b"")


def record(tx: Transaction, owner: Owner, kind: str, subject: str, **detail: Any) -> None:
    """Append an event, redacted. A detail named `conversation` files it under that one."""
    redacted = redact_detail(msgspec.to_builtins(detail))
    tx.lock_tenant(owner.tenant)
    seq, previous = head(tx, owner.tenant)
    event = Event(
        *(kind, float(tx.now), owner.tenant, subject, redacted),
        *(seq + 1, owner.principal, detail.get("conversation", "")),
    )
    tx.run(INSERT, *link_of(event, owner, tx.store.keys.current("audit"), previous))
    for watch in tx.store.watchers if owner.tenant != PROBE_TENANT else ():
        watch(tx, event)


def head(tx: Transaction, chain: str) -> tuple[int, bytes]:
    sql = "SELECT seq, mac FROM audit_events WHERE chain = ? ORDER BY seq DESC LIMIT 1"
    seq, mac = tx.one(sql, chain) or (0, b"")
    return seq, mac


def link_of(event: Event, owner: Owner, key: Key, previous: bytes) -> Link:
    place = event.tenant, event.seq, event.tenant, event.principal, event.at
    fields = *place, event.kind, event.subject, event.conversation, key.id
    blob = owner.encrypt(event.detail)
    return Link(*fields, blob, _mac(key.secret, previous, fields, blob))


def chains(store: Store) -> Iterator[str]:
    where, after = "", tuple[Any, ...]()
    while True:
        with store.transaction(write=False) as tx:
            row = tx.one(f"SELECT chain FROM audit_events {where} ORDER BY chain LIMIT 1", *after)
        if row is None:
            return
        yield row[0]
        where, after = "WHERE chain > ?", row


def read(tx: Transaction, chain: str, after: int, limit: int) -> tuple[Link, list[Link]]:
    """The links that follow `after`, and the one before them.

    One statement reads both, since retention may be joining links into a gap meanwhile.
    """
    start = "(SELECT MAX(seq) FROM audit_events WHERE chain = ? AND seq <= ?)"
    where, values = (f"AND seq >= COALESCE({start}, 0)", (chain, after)) if after > 0 else ("", ())
    sql = f"SELECT {_COLUMNS} FROM audit_events WHERE chain = ? {where} ORDER BY seq LIMIT {limit}"
    links = list(map(Link._make, tx.all(sql, chain, *values)))
    if after > 0 and links and isinstance(links[0].seq, int) and links[0].seq <= after:
        return links[0], links[1:]
    return _START, links


def check(store: Store, before: Link, links: Sequence[Link]) -> None:
    keys = {id: store.keys.find("audit", id) for id in {link.key_id for link in links}}
    for link in links:
        key, expected = keys[link.key_id], before.seq + 1
        # SQLite holds any type in any column, and JSON would spell some bytes and text alike.
        if key is None or tuple(map(type, link)) != _TYPES or type(before.mac) is not bytes:
            intact = False
        elif link.kind == GAP:
            intact = hmac.compare_digest(link.detail, _proof(key.secret, before, link))
        elif link.seq > expected:
            raise Altered(f"event {expected} of chain {link.chain!r} is missing")
        else:
            mac = _mac(key.secret, before.mac, link[:-2], link.detail)
            intact = hmac.compare_digest(link.mac, mac)
        if not intact:
            raise Altered(f"event {expected} of chain {link.chain!r} was altered")
        before = link


def bridge(tx: Transaction, runs: Sequence[tuple[Link, Link]]) -> None:
    """For each pair, put one gap in place of all after the first link, up to the second.

    Check them first, or the gap would vouch for whatever had been done to them.
    """
    key = tx.store.keys.current("audit")
    gaps = []
    for before, last in runs:
        gap = last._replace(principal="", kind=GAP, subject="", conversation="", key_id=key.id)
        gaps.append(gap._replace(detail=_proof(key.secret, before, gap)))
    tx.many(
        "DELETE FROM audit_events WHERE chain = ? AND seq > ? AND seq <= ?",
        [(last.chain, before.seq, last.seq) for before, last in runs],
    )
    tx.many(INSERT, gaps)


def _proof(key: bytes, before: Link, gap: Link) -> bytes:
    return _mac(key, before.mac, (GAP, before.seq, *gap[:-2]), gap.mac)


def _mac(key: bytes, previous: bytes, fields: Sequence[object], detail: bytes) -> bytes:
    covered = msgspec.json.encode((previous, fields, hashlib.sha256(detail).digest()))
    return hmac.digest(key, covered, "sha256")
