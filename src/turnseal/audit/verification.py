"""Check the chains, by themselves or against a checkpoint that was kept somewhere else."""

import hmac
from collections.abc import Iterator, Sequence
from typing import IO, Literal

import msgspec

from turnseal import files, limits
from turnseal.audit import chain, search
from turnseal.audit.chain import Altered, Link
from turnseal.audit.events import GAP, ROUTINE
from turnseal.errors import InvalidInput
from turnseal.store import Store, Transaction
from turnseal.store.keys import Key
from turnseal.store.tenants import PROBE_TENANT

_PAGE = 500


class Mark(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    seq: int
    mac: bytes


class Checkpoint(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    format: Literal[1]
    at: float
    chains: dict[str, list[Mark]]
    key: str
    mac: bytes


class Verification(msgspec.Struct, frozen=True):
    events: int
    chains: int
    problem: str | None
    expired: int = 0  # events that retention deleted


def checkpoint(store: Store) -> Checkpoint:
    marks = {}
    for name in chain.chains(store):
        if name != PROBE_TENANT:
            with store.transaction(write=False) as tx:
                marks[name] = _marks(tx, name)
    key = store.keys.current("audit")
    unsigned = Checkpoint(1, float(store.time()), marks, key.id, b"")
    return msgspec.structs.replace(unsigned, mac=_signature(key, unsigned))


def read_checkpoint(file: IO[bytes], name: str) -> Checkpoint:
    with files.as_text(file, name) as text:
        try:
            return msgspec.json.decode(text.read(limits.DOCUMENT_CHARS), type=Checkpoint)
        except msgspec.DecodeError as error:
            raise InvalidInput(f"it is not from `turnseal audit checkpoint`: {error}.") from None


def verify(store: Store, checkpoint: Checkpoint | None = None) -> Verification:
    """Check every chain in constant memory, stopping at the first fault."""
    events = chains = expired = 0
    outdated = None
    try:
        awaited = _trusted(store, checkpoint) if checkpoint else {}
        for name in chain.chains(store):
            marks, seq, kept, matched = awaited.pop(name, []), 0, 0, 0
            for links in _checked(store, name):
                seq, kept = links[-1].seq, kept + sum(link.kind != GAP for link in links)
                matched += _compare(links, marks)
            if marks and seq < (end := max(mark.seq for mark in marks)):
                raise Altered(f"chain {name!r} ends at event {seq}, and the checkpoint has {end}")
            events, expired, chains = events + kept, expired + seq - kept, chains + 1
            outdated = name if marks and not matched else outdated
        for name in awaited:
            raise Altered(f"chain {name!r} is in the checkpoint, and not in the store")
    except Altered as fault:
        return Verification(events, chains, str(fault), expired)
    if outdated is not None:
        raise InvalidInput(
            f"The checkpoint is too old to vouch for chain {outdated!r}: retention has deleted "
            "the events that it names. Nothing else is wrong. Use a newer one."
        )
    return Verification(events, chains, None, expired)


def _checked(store: Store, name: str) -> Iterator[list[Link]]:
    seq = 0
    while True:
        with store.transaction(write=False) as tx:
            before, links = chain.read(tx, name, seq, _PAGE)
        if not links:
            return
        chain.check(store, before, links)
        yield links
        seq = links[-1].seq


def _compare(links: Sequence[Link], marks: Sequence[Mark]) -> int:
    macs = {mark.seq: mark.mac for mark in marks}
    found = [link for link in links if link.seq in macs]
    for link in found:
        if link.mac != macs[link.seq]:
            raise Altered(
                f"event {link.seq} of chain {link.chain!r} is not the checkpoint's: the chain "
                "was cut off, and has grown again"
            )
    return len(found)


def _marks(tx: Transaction, name: str) -> list[Mark]:
    """The newest event, and the newest of those that retention keeps for longer."""
    sql = "SELECT seq, mac FROM audit_events WHERE chain = ? AND kind = ?"
    lasting = [
        tx.all(f"{sql} ORDER BY at DESC, seq DESC LIMIT 1", name, kind)
        for kind in search.kinds_in(tx, search.of_tenant(name))
        if kind not in ROUTINE
    ]
    rows = {*max(lasting, default=[]), chain.head(tx, name)}
    return [Mark(*row) for row in sorted(rows)]


def _trusted(store: Store, checkpoint: Checkpoint) -> dict[str, list[Mark]]:
    key = store.keys.find("audit", checkpoint.key)
    if key is None or not hmac.compare_digest(checkpoint.mac, _signature(key, checkpoint)):
        raise Altered("the checkpoint was edited, or was not made with this store's keys")
    return dict(checkpoint.chains)


def _signature(key: Key, checkpoint: Checkpoint) -> bytes:
    covered = msgspec.json.encode(msgspec.structs.replace(checkpoint, mac=b""), order="sorted")
    return hmac.digest(key.secret, b"checkpoint" + covered, "sha256")
