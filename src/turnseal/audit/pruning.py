"""Delete old events, and leave the chain verifiable."""

import itertools
import logging
from collections.abc import Iterator

from turnseal.audit import chain, search
from turnseal.audit.chain import Altered, Link
from turnseal.audit.events import GAP, ROUTINE
from turnseal.audit.settings import DAY, RetentionSettings
from turnseal.store import Store, Transaction, new_id
from turnseal.store.tenants import PROBE_TENANT

_PAGE = 500
_FOR_PROBES = RetentionSettings.model_validate({"audit": "1d"})
_log = logging.getLogger("turnseal")


def prune(store: Store, settings: RetentionSettings) -> Iterator[None]:
    """Yields between transactions. An altered chain stays as it is, since it is evidence."""
    for name in chain.chains(store):
        kept = _FOR_PROBES if name == PROBE_TENANT else settings
        more = True
        while more:
            with store.transaction() as tx:
                try:
                    more = _Pruning(tx, name, kept).page()
                except Altered as fault:
                    more, reason = False, f"Retention stopped, because {fault}."
                    _log.error("%s", reason)
                    chain.record(tx, tx.owner(name), "alert", new_id("alert"), reason=reason)
            yield


class _Pruning:
    def __init__(self, tx: Transaction, name: str, settings: RetentionSettings) -> None:
        self._tx, self._name, self._now = tx, name, tx.now
        self._lasting, self._routine = settings.audit, min(settings.turns, settings.audit)

    def page(self) -> bool:
        tx, first = self._tx, self._first_due()
        if first is None:
            return False
        tx.lock(f"pruning:{self._name}")  # not the tenant, whose turns would have to wait
        # From one link earlier, which may be a gap that this one can join.
        sql = "SELECT seq FROM audit_events WHERE chain = ? AND seq < ? ORDER BY seq DESC"
        (after,) = tx.one(f"{sql} LIMIT 1 OFFSET 1", self._name, first) or (0,)
        before, links = chain.read(tx, self._name, after, _PAGE)
        chain.check(tx.store, before, links)
        runs, deleted = [], 0
        for goes, group in itertools.groupby(links, self._goes):
            run = list(group)
            if goes and (events := sum(link.kind != GAP for link in run)):
                runs.append((before, run[-1]))
                deleted += events
            before = run[-1]
        if not runs:  # another worker's sweep got here first
            return False
        tx.lock_tenant(self._name)
        chain.bridge(tx, runs)
        days = {"audit_days": self._lasting / DAY, "turns_days": self._routine / DAY}
        chain.record(tx, tx.owner(self._name), "retention", "", deleted=deleted, **days)
        return True

    def _first_due(self) -> int | None:
        sql = (
            "SELECT seq FROM audit_events WHERE chain = ? AND kind = ? AND at < ? ORDER BY at, seq"
        )
        oldest = (
            self._tx.one(f"{sql} LIMIT 1", self._name, kind, self._cutoff(kind))
            for kind in search.kinds_in(self._tx, search.of_tenant(self._name))
        )
        return min((row[0] for row in oldest if row and type(row[0]) is int), default=None)

    def _goes(self, link: Link) -> bool:
        return link.kind == GAP or link.at < self._cutoff(link.kind)

    def _cutoff(self, kind: str) -> float:
        return self._now - (self._routine if kind in ROUTINE else self._lasting)
