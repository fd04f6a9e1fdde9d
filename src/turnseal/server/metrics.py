"""Prometheus metrics. They are read from the store, so every worker gives the same totals."""

import asyncio
import functools
import itertools
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from prometheus_client import CONTENT_TYPE_LATEST, Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.registry import Collector
from starlette.requests import Request
from starlette.responses import Response

from turnseal.alerts import outbox
from turnseal.audit import tallies
from turnseal.errors import Unauthenticated
from turnseal.guard import Guard
from turnseal.guard.counting import LATENCY_MS
from turnseal.identity import credentials
from turnseal.operate import doctor
from turnseal.server import wire
from turnseal.store import Transaction, tenants
from turnseal.store.tenants import EVERY_TENANT

FRESH = 2.0  # seconds for which one reading of the store answers every scrape
Counts = Mapping[str, Mapping[str, float]]

# A tally, its labels and its meaning.
_TRAFFIC = {
    "turns": (["level"], "Guarded turns."),
    "calls": (["decision"], "Tool calls that the gate decided."),
    "scans": (["path", "outcome"], "Requests to the scan API."),
    "scan_seconds": ([], "Time spent on requests to the scan API."),
}
# These would tell an attacker which defence noticed a probe.
_DEFENCES = {
    "denials": (["rule"], "Denied calls."),
    "refusals": (["rule"], "Turns refused before the model was called."),
    "flags": (["scanner"], "Turns and tool results that a scanner flagged."),
    "signals": (["signal"], "Turns in which the monitor saw a signal."),
    "approvals": (["status"], "Approvals that reached each status."),
    "failures": ([], "Turns to which the model gave no answer."),
    "alerts": ([], "Alerts in the audit log."),
}


class Metrics:
    def __init__(self, guard: Guard) -> None:
        self._core = guard.core
        self._reading = asyncio.Lock()
        self._pages: dict[bool, tuple[float, bytes]] = {}

    async def scrape(self, request: Request) -> Response:
        whole = self._core.config.telemetry.public_metrics
        if not whole and (secret := wire.secret(request)):
            whole = await self._core.run(functools.partial(self._operates, secret), small=True)
        async with self._reading:
            until, page = self._pages.get(whole, (0, b""))
            if time.monotonic() >= until:
                page = await self._core.run(functools.partial(self._page, whole))
                self._pages[whole] = time.monotonic() + FRESH, page
        return Response(page, media_type=CONTENT_TYPE_LATEST)

    def _operates(self, secret: str) -> bool:
        try:
            with self._core.store.transaction(write=False) as tx:
                me = credentials.verify(tx, secret)
        except Unauthenticated:  # it may be the scan API's own token
            return False
        return me.kind == "operator" and me.tenant == EVERY_TENANT

    def _page(self, whole: bool) -> bytes:
        self._core.tallies.flush()
        with self._core.store.transaction(write=False) as tx:
            counts = defaultdict[str, dict[str, float]](dict)
            for tally in tallies.read(tx, [EVERY_TENANT], tallies.EVER, tallies.EVER):
                counts[tally.name][tally.label] = tally.amount
            families = [*_counters(_TRAFFIC, counts), _latency(counts)]
            if whole:
                families += [*_counters(_DEFENCES, counts), *_waiting(tx), *_self_tests(tx)]
                families += _outbox(tx)
        return generate_latest(_Collected(families))


@dataclass
class _Collected(Collector):
    families: list[Metric]

    def collect(self) -> Iterable[Metric]:
        return self.families


def _counters(wanted: Mapping[str, tuple[list[str], str]], counts: Counts) -> Iterator[Metric]:
    for name, (labels, meaning) in wanted.items():
        family = CounterMetricFamily(f"turnseal_{name}", meaning, labels=labels)
        for label, amount in (counts[name] or ({} if labels else {"": 0})).items():
            family.add_metric(label.split(" ", len(labels) - 1) if labels else [], amount)
        yield family


def _latency(counts: Counts) -> Metric:
    bounds = [*(str(ms / 1000) for ms in LATENCY_MS[:-1]), "+Inf"]
    below = itertools.accumulate(counts["latency"].get(str(ms), 0) for ms in LATENCY_MS)
    return HistogramMetricFamily(
        "turnseal_turn_seconds",
        "Turnseal's own time in a turn, without the model's.",
        buckets=list(zip(bounds, below, strict=True)),
        sum_value=counts["latency_ms"].get("", 0) / 1000,
    )


def _gauge(
    name: str, meaning: str, labels: list[str], rows: Iterable[tuple[list[str], float]]
) -> Metric:
    family = GaugeMetricFamily(f"turnseal_{name}", meaning, labels=labels)
    for values, amount in rows:
        family.add_metric(values, amount)
    return family


def _waiting(tx: Transaction) -> Iterator[Metric]:
    real, values = tenants.among([EVERY_TENANT])
    sql = f"SELECT COUNT(*) FROM cases WHERE kind = ? AND state = ? AND {real}"
    for name, meaning, *which in (
        ("approvals_pending", "Calls that wait for a person.", "approval", "pending"),
        ("cases_in_review", "Cases that wait for a reviewer.", "case", "review_required"),
    ):
        yield GaugeMetricFamily(f"turnseal_{name}", meaning, tx.all(sql, *which, *values)[0][0])


def _self_tests(tx: Transaction) -> Iterator[Metric]:
    results = doctor.latest(tx)
    statuses = ("passed", "failed", "skipped")
    rows = (([r.name, status], r.status == status) for r in results for status in statuses)
    yield _gauge("self_test", "1 for each self-test's last status.", ["name", "status"], rows)
    times = (([result.name], result.at) for result in results)
    yield _gauge("self_test_timestamp_seconds", "When it last ran.", ["name"], times)


def _outbox(tx: Transaction) -> Iterator[Metric]:
    standings, by = outbox.standings(tx), ["destination"]
    depths = (([each.name], each.pending) for each in standings)
    yield _gauge("outbox_pending", "Notices and webhooks still to be sent.", by, depths)
    ages = (([each.name], tx.now - (each.oldest or tx.now)) for each in standings)
    yield _gauge("outbox_oldest_seconds", "How long the oldest has waited.", by, ages)
    yield from _counters(
        {"outbox_sent": (by, "Those that were sent."), "outbox_lost": (by, "Those given up on.")},
        {
            "outbox_sent": {each.name: each.sent for each in standings},
            "outbox_lost": {each.name: each.lost for each in standings},
        },
    )
