"""The audit log as an operator reads it. Reading it is audited too."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from msgspec import structs, to_builtins

from turnseal import audit
from turnseal.audit import Entry, Page, Query, formats, search
from turnseal.audit.query import checked, span
from turnseal.audit.search import Part
from turnseal.errors import InvalidInput
from turnseal.guard import explain
from turnseal.guard.access import Access, require, spelt_out
from turnseal.guard.core import Core
from turnseal.identity.credentials import Credential
from turnseal.settings import nearest
from turnseal.store import Transaction
from turnseal.store.tenants import EVERY_TENANT

PAGE = 50
_EXPORT_PAGE = 500


class _Reach(NamedTuple):
    """Where a query looks."""

    tenants: Sequence[str]
    principals: dict[str, str]  # by tenant, the pseudonym of the query's user where they are known


class AuditLog:
    def __init__(self, core: Core, access: Access) -> None:
        self._core, self._access = core, access

    def search(self, query: Query) -> Page:
        """A page of events, newest first. For the next, put the page's `before` in the query."""
        query = checked(query)
        with self._access.acting("viewer") as (tx, me):
            reach = _reach(tx, me, query)
            page = search.page(tx, _parts(reach, query), query, PAGE)
            _note(tx, me, reach, query)
        return page

    def export(self, query: Query, format: str) -> Iterator[str]:
        """All that matches, as `jsonl` or `csv`. A refusal comes before the first piece does."""
        if format not in formats.MEDIA_TYPES:
            raise InvalidInput(f"Unknown format; {nearest(str(format), formats.MEDIA_TYPES)}")
        query = checked(query)
        with self._access.acting("viewer") as (tx, me):
            reach, now = _reach(tx, me, query), tx.now
            span(query, now)
            groups = [_parts(reach, query)]
            if not (query.kind or query.user or query.conversation or query.subject):
                # Only a tenant's own index holds every event.
                groups = [[search.of_tenant(name)] for name in spelt_out(tx, reach.tenants)]
            _note(tx, me, reach, query, format=format)
        pages = (page for parts in groups for page in self._pages(parts, query, now))
        return (
            formats.as_csv(pages, explain.summary) if format == "csv" else formats.as_jsonl(pages)
        )

    def _pages(self, parts: Sequence[Part], query: Query, now: float) -> Iterator[list[Entry]]:
        while True:
            with self._access.acting("viewer") as (tx, _):  # so revoking a credential stops it
                tx.now = now  # or an age such as 24h would move during the export
                page = search.page(tx, parts, query, _EXPORT_PAGE, received=True)
            yield page.events
            if page.before is None:
                return
            query = structs.replace(query, before=page.before)


def _reach(tx: Transaction, me: Credential, query: Query) -> _Reach:
    if query.tenant:
        require(me, query.tenant)
    tenants = [query.tenant] if query.tenant else sorted(set(me.tenants))
    if not query.user:
        return _Reach(tenants, {})
    name = query.user if query.user.startswith("key:") else f"user:{query.user}"
    pseudonyms = {tenant: tx.store.pseudonym(tenant, name) for tenant in spelt_out(tx, tenants)}
    known = {t: p for t, p in pseudonyms.items() if search.holds(tx, search.of_principal(p))}
    return _Reach(tenants, known)


def _parts(reach: _Reach, query: Query) -> list[Part]:
    if query.user:
        return [*map(search.of_principal, reach.principals.values())]
    return search.of_tenants(reach.tenants)


def _note(tx: Transaction, me: Credential, reach: _Reach, query: Query, **detail: str) -> None:
    """In the chain of each tenant that was looked into. A user is named only by pseudonym."""
    asked = to_builtins(structs.replace(query, user=query.user and "<USER>", before=None))
    for tenant in sorted(reach.principals or reach.tenants):
        # A name that matches nothing must not make a tenant.
        is_real = tenant in me.tenants or search.holds(tx, search.of_tenant(tenant))
        owner, whom = tx.owner(tenant if is_real else EVERY_TENANT), reach.principals.get(tenant)
        audit.record(tx, owner, "search", "", by=me.name, query=asked, principal=whom, **detail)
