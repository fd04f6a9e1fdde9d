"""Find what a poisoned record, writer or source led to, take it out of use, and rebuild."""

from collections.abc import Collection

from msgspec import Struct

from turnseal import audit
from turnseal.cases import Case
from turnseal.errors import Conflict, InvalidInput, NotFound
from turnseal.guard.access import Access, reaches, require, within_reach
from turnseal.guard.core import Core
from turnseal.guard.memory import SUMMARY_CHARS
from turnseal.identity.credentials import Credential
from turnseal.memory import Record, incidents, lineage, records, summaries
from turnseal.memory.incidents import MACHINE, Cause, Held
from turnseal.memory.writing import Provenance, Writer, check_text
from turnseal.store import Transaction, tenants


class Reconfirm(Struct, frozen=True):
    user: str
    purpose: str
    name: str


class Incident(Struct, frozen=True, kw_only=True):
    """It holds no record's text: that is in the snapshot, which only an admin reads."""

    id: str | None  # None in a preview
    status: str
    tenant: str
    by: str
    name: str
    reason: str
    records: list[str]
    conversations: list[str]  # whose models were shown any of them
    reconfirm: list[Reconfirm]  # preferences that were in use, and have not been saved again


class Repair:
    def __init__(self, core: Core, access: Access) -> None:
        self._core, self._access = core, access

    def quarantine(
        self,
        record: str | None = None,
        *,
        writer: str | None = None,
        source: str | None = None,
        tenant: str | None = None,
        reason: str = "",
        preview: bool = False,
    ) -> Incident:
        """Take a record, a writer or a source out of use, with all that derives from it."""
        with self._access.acting("viewer" if preview else "approver") as (tx, me):
            cause = _cause(tx, me, record, writer, source, reason)
            tenant = _tenant(tx, me, cause, tenant)
            if preview:
                return _report(tx, None, "preview", tenant, cause)
            id = incidents.open_incident(tx, tenant, cause).id
        with self._access.acting("approver") as (tx, me):
            return _view(tx, _settled(tx, me, id))

    def incident(self, id: str) -> Incident:
        with self._access.acting("viewer") as (tx, me):
            return _view(tx, _settled(tx, me, id))

    def incidents(self) -> list[Incident]:
        """Those that have not been released."""
        return [self.incident(case.id) for case in self.open_incidents()]

    def open_incidents(self) -> list[Case[Cause]]:
        """The same, without reading what each one holds."""
        with self._access.acting("viewer") as (tx, me):
            theirs, values = tenants.among(me.tenants)
            where = f"state IN ('spreading', 'contained') AND {theirs} ORDER BY id"
            return MACHINE.select(tx, where, *values)

    def snapshot(self, id: str) -> list[Record]:
        with self._access.acting("admin") as (tx, me):
            case = _settled(tx, me, id)
            audit.record(tx, case.owner, "snapshot", id, read_by=me.name)
            held = incidents.read(tx, case.owner.tenant, incidents.holds(tx, id))
            return [each.record for each in held]

    def release(self, id: str) -> None:
        """Undo a quarantine. The summaries that were made to replace held ones go."""
        with self._access.acting("admin") as (tx, me):
            incidents.release(tx, _settled(tx, me, id), by=me.name)

    def repair(self, id: str) -> list[Record]:
        """Write each held summary again from its clean sources. It picks up where it stopped."""
        with self._access.acting("approver") as (tx, me):
            case = _settled(tx, me, id)
            if case.state != "contained":
                raise Conflict(f"{id} is {case.state}, so there is nothing to repair.")
            audit.record(tx, case.owner, "access", id, action="repair", by=me.name)
            replacements = incidents.holds(tx, id)
            held = incidents.read(tx, case.owner.tenant, replacements)
        made = []
        for each in held:
            old = each.record
            # A conversation's own summary is written again on its next turn.
            if not old.sources or old.writer == "compaction" or not each.live:
                continue
            sources = [replacements.get(source, source) for source in old.sources]
            if replacements[old.id] is None and any(sources):
                new = self._rewrite(id, each, [source for source in sources if source])
                replacements[old.id] = new.id if new else None
                made += [new] if new else []
        return made

    def _rewrite(self, incident: str, held: Held, ids: Collection[str]) -> Record | None:
        core, owner, old = self._core, held.owner, held.record
        with core.store.transaction(write=False) as tx:
            clean = records.usable(tx, owner, ids)
        if not clean:
            return None
        texts = summaries.by_speaker(clean[id] for id in ids if id in clean)
        parts = summaries.summarise(texts, core.memory_model(), SUMMARY_CHARS)
        with core.store.transaction() as tx:
            incidents.settle(tx, owner.tenant)
            provenance = Provenance("repair", "model", incident)
            settings = core.config.memory
            writer = Writer(tx, owner, settings, old.purpose, old.classification, provenance)
            new = writer.summary(summaries.text_of(parts), writer.sources([*clean]), parts=parts)
            incidents.replace(tx, incident, old.id, new.id)
        return new


def _cause(
    tx: Transaction,
    me: Credential,
    record: str | None,
    writer: str | None,
    source: str | None,
    reason: str,
) -> Cause:
    given = [name for name in (record, writer, source) if name is not None]
    if len(given) != 1:
        raise InvalidInput("Name one record, writer or source.")
    check_text("What to quarantine", given[0], 16_000)
    if record is not None:
        return Cause("record", record, record if record.isidentifier() else "", reason, me.name)
    label: lineage.Label = "source" if writer is None else "writer"
    return Cause(label, given[0], lineage.key(tx, label, given[0]), reason, me.name)


def _tenant(tx: Transaction, me: Credential, cause: Cause, tenant: str | None) -> str:
    if tenant is not None:
        require(me, tenant)
    side = "child" if cause.by == "record" else "parent"
    rows = tx.all(f"SELECT DISTINCT tenant FROM lineage WHERE {side} = ?", cause.root)
    found = [name for (name,) in rows if reaches(me, name) and tenant in (None, name)]
    if not found or cause.root.startswith("conv_"):
        raise NotFound(f"Memory has no {cause.by} {cause.name[:60]!r}.")
    if len(found) > 1:
        raise InvalidInput(f"That {cause.by} is in several tenants. Name one: {', '.join(found)}.")
    return str(found[0])


def _settled(tx: Transaction, me: Credential, id: str) -> Case[Cause]:
    incidents.settle(tx, within_reach(tx, me, MACHINE, id).owner.tenant)
    return within_reach(tx, me, MACHINE, id)


def _view(tx: Transaction, case: Case[Cause]) -> Incident:
    return _report(tx, case.id, case.state, case.owner.tenant, case.body)


def _report(tx: Transaction, id: str | None, status: str, tenant: str, cause: Cause) -> Incident:
    ids = incidents.holds(tx, id) if id else incidents.reach(tx, tenant, cause.root)
    rows = tx.each("SELECT id, kind FROM memories WHERE id IN (...)", ids)
    preferences = incidents.read(tx, tenant, [id for id, kind in rows if kind == "preference"])
    return Incident(
        id=id,
        status=status,
        tenant=tenant,
        by=cause.by,
        name=cause.name,
        reason=cause.reason,
        records=sorted(id for id, _ in rows),
        conversations=sorted(id for id in ids if id.startswith("conv_")),
        reconfirm=[
            Reconfirm(tx.user_of(p.owner), p.record.purpose, p.record.name)
            for p in preferences
            if p.live
        ],
    )
