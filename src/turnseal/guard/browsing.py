"""Memory as an operator looks through it: records, and the lineage around one."""

from collections.abc import Collection

from msgspec import Struct, structs

from turnseal import audit
from turnseal.audit.redaction import redact
from turnseal.errors import NotFound
from turnseal.guard.access import Access, reaches, tenant_for, tenant_of
from turnseal.identity import Principal
from turnseal.identity.credentials import Credential
from turnseal.memory import Record, incidents
from turnseal.store import Transaction, tenants

PAGE = 50
_STEPS = 3  # of lineage each way, with at most this many records in each:
_WIDTH = 8


class Listed(Struct, frozen=True):
    record: Record  # redacted
    tenant: str
    user: str
    status: str  # current, quarantined or replaced


class Lineage(Struct, frozen=True):
    """Generations, oldest first. An id with no record is a conversation's, or was deleted."""

    generations: list[list[str]]
    edges: list[tuple[str, str]]
    records: dict[str, Listed]
    whole: bool


class Browser:
    """Each look is audited, as a read of the users' own data."""

    def __init__(self, access: Access) -> None:
        self._acting = access.acting

    def records(self, *, user: str = "", tenant: str = "", before: str = "") -> list[Listed]:
        """A page, newest first. For the next, pass the last one's id as `before`."""
        with self._acting("viewer") as (tx, me):
            where, values = tenants.among([tenant_for(me, tenant)] if tenant else me.tenants)
            if user:
                home = tenant_of(tx, me, user, tenant or None)
                where, values = "principal = ?", [tx.store.pseudonym(home, Principal(user).name)]
            if before.isidentifier():
                where, values = f"{where} AND id < ?", [*values, before]
            rows = tx.all(
                f"SELECT id FROM memories WHERE {where} ORDER BY id DESC LIMIT {PAGE}", *values
            )
            found = _read(tx, me, [id for (id,) in rows], "")
        return sorted(map(_redacted, found), key=lambda each: each.record.id, reverse=True)

    def some(self, ids: Collection[str], subject: str = "") -> list[Listed]:
        with self._acting("viewer") as (tx, me):
            found = _read(tx, me, ids, subject)
        return list(map(_redacted, found))

    def lineage(self, id: str) -> Lineage:
        with self._acting("viewer") as (tx, me):
            row = tx.one(
                "SELECT tenant FROM memories WHERE id = ?", id if id.isidentifier() else ""
            )
            if not row or not reaches(me, row[0]):
                raise NotFound(f"Memory has no record {id[:60]!r}.")
            above, up, all_above = _walk(tx, id, "child", "parent")
            below, down, all_below = _walk(tx, id, "parent", "child")
            generations = [*reversed(above), [id], *below]
            found = _read(tx, me, [each for ids in generations for each in ids], id)
        records = {each.record.id: _redacted(each) for each in found}
        edges = [*((parent, child) for child, parent in up), *down]
        return Lineage(generations, edges, records, all_above and all_below)


def _walk(
    tx: Transaction, id: str, near: str, far: str
) -> tuple[list[list[str]], list[tuple[str, str]], bool]:
    levels, edges, seen, whole = [[id]], list[tuple[str, str]](), {id}, True
    for step in range(_STEPS + 1):
        # Writers and sources are parents too, under digests. A record names its own.
        sql = f"SELECT {near}, {far} FROM lineage WHERE {near} = ? LIMIT {_WIDTH + 3}"
        found = [(a, b) for each in levels[-1] for a, b in tx.all(sql, each) if "_" in b]
        new = sorted({b for _, b in found} - seen)
        shown = new[:_WIDTH] if step < _STEPS else []
        whole &= shown == new
        seen.update(shown)
        edges += [(a, b) for a, b in found if b in seen]
        if not shown:
            break
        levels.append(shown)
    return levels[1:], edges, whole


def _read(tx: Transaction, me: Credential, ids: Collection[str], subject: str) -> list[Listed]:
    rows = tx.each("SELECT tenant, id FROM memories WHERE id IN (...)", ids)
    found = []
    for tenant in sorted({tenant for tenant, _ in rows if reaches(me, tenant)}):
        incidents.settle(tx, tenant)
        theirs = [id for whose, id in rows if whose == tenant]
        held = incidents.held_among(tx, theirs)
        for each in incidents.read(tx, tenant, theirs):
            status = "current" if each.live else "replaced"
            status = "quarantined" if each.record.id in held else status
            found.append(Listed(each.record, tenant, tx.user_of(each.owner), status))
        audit.record(tx, tx.owner(tenant), "read", subject, what="memory", ids=theirs, by=me.name)
    return found


def _redacted(listed: Listed) -> Listed:
    record = listed.record
    shown = {
        name: redact(getattr(record, name))
        for name in ("text", "value", "evidence", "source", "parts")
    }
    return structs.replace(listed, record=structs.replace(record, **shown))
