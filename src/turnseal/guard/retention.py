"""Delete what has been kept for long enough, a page to a transaction."""

import logging
import time
from collections.abc import Callable, Iterator

from turnseal import audit
from turnseal.audit import pruning
from turnseal.audit.settings import DAY
from turnseal.audit.tallies import EVER
from turnseal.gate import approvals
from turnseal.guard import derived, vault
from turnseal.guard.core import Core
from turnseal.memory import incidents, lineage, records
from turnseal.store import Store, Transaction, conversations, new_id
from turnseal.store.tenants import EVERY_TENANT
from turnseal.trajectory import account

_PAGE = 500
_LEAP = 3 * DAY  # since the last sweep, beyond which the clock is doubted for a day
_UNSUBMITTED = ("draft", "evidence_collected")
_log = logging.getLogger("turnseal")


def sweep(core: Core) -> Iterator[None]:
    """Yields between transactions, where the caller may stop."""
    store = core.store
    if not store.time.settled or not _is_believable(store, time.time()):
        return
    for job in (_history, _memory, _cases, _charges, _tables):
        yield from job(core)
    yield from pruning.prune(store, core.config.retention)


def _is_believable(store: Store, now: float) -> bool:
    """A machine that starts with its clock far ahead would delete everything. Any sweep by a
    healthy clock renews the doubt, so that one is never believed while another is running."""
    with store.transaction() as tx:
        tx.lock("sweeps")
        last, doubted = _mark(tx, "swept", now), _mark(tx, "doubted", 0)
        if now - last <= _LEAP or 0 < doubted <= now - DAY:
            _set_mark(tx, "swept", now)
            _set_mark(tx, "doubted", 0)
            return True
        if not 0 < doubted <= now:
            _set_mark(tx, "doubted", now)
            reason = (
                f"By this machine's clock, the last sweep was {(now - last) / DAY:,.0f} days ago. "
                "In case the clock is wrong, retention waits for a day."
            )
            _log.warning("%s", reason)
            audit.record(tx, tx.owner(EVERY_TENANT), "alert", new_id("alert"), reason=reason)
        return False


def _history(core: Core) -> Iterator[None]:
    after: str | None = ""
    while after is not None:
        with core.store.transaction() as tx:
            gone, after = conversations.expire(tx, core.config.history.retention, after)
            lineage.unlink(tx, gone)
        yield


def _memory(core: Core) -> Iterator[None]:
    with core.store.transaction() as tx:
        vault.expire(tx)
        account.expire(tx, core.config.trajectory.account)
        derived.expire(tx, core.config.history.retention)
    yield from _pages(core.store, records.expire)


def _cases(core: Core) -> Iterator[None]:
    """Those that are finished or were never submitted, once nothing has happened to them."""
    over = [
        f"'{machine.kind} {state}'"
        for machine in (approvals.MACHINE, approvals.CASES, incidents.MACHINE)
        for state in sorted(machine.states)
        if state not in machine.moves or state in _UNSUBMITTED
    ]
    cutoff = core.store.time() - core.config.retention.cases
    where = (
        f"created_at < ? AND kind || ' ' || state IN ({', '.join(over)}) AND NOT EXISTS"
        " (SELECT 1 FROM audit_events WHERE subject = cases.id AND at >= ?)"
    )
    yield from _delete(core.store, "cases", "id", where, cutoff, cutoff)


def _charges(core: Core) -> Iterator[None]:
    """A charge holds its meter's running total, so an old one makes those before it needless.

    A meter's last charge always stays: a budget with no window reads it for ever.
    """
    windows = (b.window or 0 for rule in core.config.tools.values() for b in rule.budgets)
    cutoff = (core.store.time() - max([core.config.retention.charges, *windows]) - DAY) * 10**6

    def page(tx: Transaction) -> bool:
        tx.lock("sweeps")
        rows = tx.all(
            # While its call is on record, a charge can still be released.
            "SELECT meter, at, EXISTS (SELECT 1 FROM calls WHERE calls.id = charges.call)"
            f" FROM charges WHERE at > ? AND at < ? ORDER BY at LIMIT {_PAGE}",
            *(int(_mark(tx, "charges", 0)), int(cutoff)),
        )
        last = {meter: at for meter, at, on_record in rows if not on_record}
        tx.many("DELETE FROM charges WHERE meter = ? AND at < ?", last.items())
        if rows:
            _set_mark(tx, "charges", rows[-1][1])
        return len(rows) == _PAGE

    yield from _pages(core.store, page)


def _tables(core: Core) -> Iterator[None]:
    now, kept = int(core.store.time()), core.config.retention
    for table, key, where, age in (
        ("reviews", "conversation", "updated_at < ?", kept.reviews),
        ("labels", "conversation", "updated_at < ?", kept.labels),
        ("tallies", "hour, tenant, name, label", f"hour > {EVER} AND hour < ?", kept.tallies),
        ("sessions", "digest", "expires_at < ?", 0),
        ("controls", "id", "expires_at < ?", DAY),
        ("quotas", "tenant, name", "period < ?", DAY),
    ):
        yield from _delete(core.store, table, key, where, now - int(age))


def _delete(store: Store, table: str, key: str, where: str, *values: object) -> Iterator[None]:
    page = f"SELECT {key} FROM {table} WHERE {where} LIMIT {_PAGE}"
    # The condition again, for a row that another worker changed meanwhile.
    sql = f"DELETE FROM {table} WHERE ({key}) IN ({page}) AND {where}"
    return _pages(store, lambda tx: tx.run(sql, *values, *values) == _PAGE)


def _pages(store: Store, page: Callable[[Transaction], bool]) -> Iterator[None]:
    more = True
    while more:
        with store.transaction() as tx:
            more = page(tx)
        yield


def _mark(tx: Transaction, name: str, default: float) -> float:
    (at,) = tx.one("SELECT at FROM sweeps WHERE name = ?", name) or (default,)
    return float(at)


def _set_mark(tx: Transaction, name: str, at: float) -> None:
    tx.run(
        "INSERT INTO sweeps (tenant, principal, name, at) VALUES ('', '', ?, ?)"
        " ON CONFLICT (name) DO UPDATE SET at = excluded.at",
        *(name, at),
    )
