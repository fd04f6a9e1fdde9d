"""One writer for each class of record. There is no general way to write or update memory."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec

from turnseal import audit, limits
from turnseal.errors import Denied, InvalidInput, NotFound, TooLarge
from turnseal.memory import incidents, lineage, preferences, records, search
from turnseal.memory.records import Kind, Origin, Record, Trust
from turnseal.memory.settings import CLASSIFICATIONS, NAME, Classification, MemorySettings
from turnseal.settings import nearest
from turnseal.store import Owner, Transaction, conversations, new_id

_TRUST: dict[Origin, Trust] = {"user": "user", "source": "verified"}
_IN_SLOT = f"slot = ? AND live = 1 AND {records.UNEXPIRED}"


@dataclass(frozen=True, slots=True)
class Provenance:
    """Set by the guard from how the write arrived, never from what a model said."""

    writer: str
    origin: Origin
    evidence: str = ""
    source: str = ""
    seen: Collection[str] = ()  # records that the writing model had been shown


@dataclass(frozen=True, slots=True)
class Writer:
    tx: Transaction
    owner: Owner
    settings: MemorySettings
    purpose: str
    classification: Classification
    provenance: Provenance

    def preference(self, name: object, value: object) -> Record:
        value = preferences.checked(self.settings.schema_of_preferences, name, value)
        self._retire(slot := self._slot("preference", name), "replaced")
        return self._store("preference", _pair(name, value), slot, name=name, value=value)

    def claim(self, text: str) -> Record:
        """The same claim from the same place is kept once."""
        check_text("A claim", text, limits.CLAIM_CHARS)
        p = self.provenance
        # What a model picks out of each conversation again is one claim, and one thing to hold.
        place = "" if p.writer in ("extractor", "model") else p.source or p.evidence
        slot = self._slot("claim", text, p.origin, place, self.classification)
        flags = {"looks like an entitlement": 1} if preferences.looks_like_entitlement(text) else {}
        for earlier in records.select(self.tx, self.owner, _IN_SLOT, slot, self.tx.now):
            incidents.refuse_if_quarantined(self.tx, self.owner.tenant, [earlier.id])
            return earlier
        return self._store("claim", text, slot, flags=flags)

    def attribute(self, name: str, value: str | bool | int | float | None) -> Record | None:
        """None withdraws it."""
        self._retire(
            slot := self._slot("attribute", name), "withdrawn" if value is None else "replaced"
        )
        if value is None:
            return None
        check_text("An attribute", str(value), limits.CLAIM_CHARS)
        fields = {"name": name, "value": value, "verified": True}
        return self._store("attribute", _pair(name, value), slot, **fields)

    def sources(self, ids: Sequence[str]) -> list[Record]:
        """Records that this scope may read, or an error."""
        if isinstance(ids, str) or not ids or not all(isinstance(id, str) for id in ids):
            raise InvalidInput("Give a list of one or more record ids.")
        found = records.usable(self.tx, self.owner, ids)
        for id in ids:
            if id not in found or not self._may_read(found[id]):
                raise NotFound(
                    f"There is no record {id[:60]!r} in this scope, or it was replaced, has "
                    "expired or is in quarantine."
                )
        return [found[id] for id in dict.fromkeys(ids)]

    def summary(self, text: str, sources: Sequence[Record], **structure: Any) -> Record:
        """Whatever the text says, its trust, refusals and flags come from its sources."""
        check_text("A summary", text, limits.SUMMARY_CHARS)
        trusts = [source.trust for source in sources] + [structure.pop("trust", "user")]
        fields = {
            "trust": records.least_trust(trusts),  # a summariser may lie, so never verified
            "sources": tuple(source.id for source in sources),
            "refusals": _merged(source.refusals for source in sources),
            "flags": _merged(source.flags for source in sources),
            "expires_at": min([self._expiry("summary"), *(s.expires_at for s in sources)]),
        }
        return self._store("summary", text, b"", **fields | structure)

    def forget(self, id: str) -> None:
        (record,) = self.sources([id])
        if record.kind == "attribute":
            raise Denied("Only its source can withdraw a verified attribute.", rule="writer")
        gone = self._end({id}, "forgotten")
        rows = self.tx.each("SELECT id FROM memories WHERE held = 0 AND id IN (...)", gone)
        records.delete(self.tx, [id for (id,) in rows])

    def _store(self, kind: Kind, text: str, slot: bytes, **fields: Any) -> Record:
        tx, owner, p = self.tx, self.owner, self.provenance
        for name in filter(None, (p.source, p.evidence)):
            check_text("Evidence or a source", name, limits.CLAIM_CHARS)
        parents = [lineage.key(tx, "writer", p.writer), *p.seen]
        parents += [lineage.key(tx, "source", name) for name in [p.source] if name]
        incidents.refuse_if_quarantined(tx, owner.tenant, parents)
        defaults: dict[str, Any] = {
            "trust": _TRUST.get(p.origin, "untrusted"),
            "expires_at": self._expiry(kind),
        }
        record = Record(
            id=new_id("mem"),
            kind=kind,
            text=text,
            origin=p.origin,
            writer=p.writer,
            evidence=p.evidence,
            source=p.source,
            purpose=self.purpose,
            classification=self.classification,
            created_at=tx.tick(),
            **defaults | fields,
        )
        records.insert(tx, owner, record, slot)
        search.index_older(tx, owner, self.purpose)
        lineage.link(tx, owner, record.id, record.sources, restates=True)
        lineage.link(tx, owner, record.id, parents)
        self._audit(record.id, wrote=kind, origin=p.origin, field=record.name)
        return record

    def _end(self, ids: set[str], state: str) -> set[str]:
        """Take records out of use, with the summaries that repeat them. Returns them all."""
        tx, owner = self.tx, self.owner
        stale = ids | lineage.descendants(tx, owner.tenant, ids, restating=True)
        tx.each("UPDATE memories SET live = 0 WHERE id IN (...) RETURNING id", stale)
        records.changed(tx, owner)
        for id in sorted(id for id in stale if id.startswith("mem_")):
            self._audit(id, state=state)
        return stale

    def _audit(self, id: str, **detail: str) -> None:
        tx, owner, p = self.tx, self.owner, self.provenance
        # A caller may name any source, so only the principal's own conversation counts.
        if p.source.isidentifier() and conversations.find(tx, owner, p.source):
            detail["conversation"] = p.source
        audit.record(tx, owner, "memory", id, by=p.writer, **detail)

    def _retire(self, slot: bytes, state: str) -> None:
        sql = "SELECT id FROM memories WHERE slot = ? AND principal = ? AND live = 1"
        if old := {id for (id,) in self.tx.all(sql, slot, self.owner.principal)}:
            self._end(old, state)

    def _may_read(self, record: Record) -> bool:
        level = CLASSIFICATIONS.index
        within = level(record.classification) <= level(self.classification)
        return within and record.purpose == self.purpose

    def _slot(self, *what: object) -> bytes:
        data = msgspec.json.encode((self.purpose, what))
        return self.owner.digest(b"memory", data)

    def _expiry(self, kind: Kind) -> float:
        return self.tx.now + float(getattr(self.settings.retention, kind))


def check_scope(purpose: object, classification: object) -> None:
    if not isinstance(purpose, str) or not re.fullmatch(NAME, purpose):
        raise InvalidInput("A purpose is a name of up to 64 letters, digits, dots and dashes.")
    if classification not in CLASSIFICATIONS:
        hint = nearest(str(classification), CLASSIFICATIONS)
        raise InvalidInput(f"Unknown classification; {hint}")


def check_text(what: str, text: object, limit: int) -> None:
    if not isinstance(text, str) or not text.strip():
        raise InvalidInput(f"{what} must be text, and not blank.")
    if len(text) > limit:
        raise TooLarge(f"{what} may have at most {limit:,} characters.")
    if text != text.encode(errors="replace").decode():
        raise InvalidInput(f"{what} holds half of a surrogate pair.")


def _pair(name: object, value: object) -> str:
    return f"{name}: {str(value).lower() if isinstance(value, bool) else value}"


def _merged(counts: Iterable[Mapping[str, int]]) -> Mapping[str, int]:
    merged = Counter[str]()
    for some in counts:
        merged |= Counter(some)  # the larger count, since sources may overlap
    return dict(merged)
