"""What each record came from: other records, its writer and its source."""

from collections.abc import Collection, Iterable
from typing import Literal

from turnseal.store import Owner, Transaction

Label = Literal["writer", "source"]


def key(tx: Transaction, label: Label, name: str) -> str:
    """A writer or a source as a parent. It is keyed, since a source may be a revealing URL."""
    return tx.store.pseudonym("", f"{label}:{name}")


def link(
    tx: Transaction, owner: Owner, child: str, parents: Iterable[str], *, restates: bool = False
) -> None:
    """A child that `restates` its parents goes stale with them. Others were only influenced."""
    tx.many(
        "INSERT INTO lineage (tenant, principal, parent, child, restates) VALUES (?, ?, ?, ?, ?)"
        " ON CONFLICT DO NOTHING",
        [(owner.tenant, owner.principal, parent, child, int(restates)) for parent in parents],
    )


def unlink(tx: Transaction, deleted: Collection[str]) -> None:
    """The edges of what was deleted stay while it has descendants, so that a quarantine still
    reaches those. They go with the last one."""
    while deleted:
        rows = tx.each(
            "DELETE FROM lineage WHERE NOT EXISTS (SELECT 1 FROM memories WHERE id = lineage.child)"
            " AND NOT EXISTS (SELECT 1 FROM lineage below WHERE below.parent = lineage.child)"
            " AND child IN (...) RETURNING parent",
            deleted,
        )
        deleted = {parent for (parent,) in rows}


def parents(tx: Transaction, child: str) -> list[str]:
    """For a conversation, these are the records that its model has been shown."""
    return [parent for (parent,) in tx.all("SELECT parent FROM lineage WHERE child = ?", child)]


def descendants(
    tx: Transaction, tenant: str, roots: Collection[str], *, restating: bool = False
) -> set[str]:
    """Each edge is read once, however deep or tangled the lineage is."""
    found: set[str] = set()
    level = set(roots)
    while level:
        rows = tx.each("SELECT child, tenant, restates FROM lineage WHERE parent IN (...)", level)
        level = {c for c, t, restates in rows if t == tenant and (restates or not restating)}
        level -= found
        found |= level
    return found
