"""Which tallies each audit event adds to."""

import bisect
from collections.abc import Iterator

from turnseal.audit import Event
from turnseal.audit.tallies import Tallies

# Upper bounds of the guard's own time in a turn. The last bucket has none.
LATENCY_MS = (0.25, 0.5, 1, 2, 3, 5, 10, 20, 30, 50, 100, 250, 500, 1000, 5000, float("inf"))


def count(tallies: Tallies, event: Event) -> None:
    for name, label, amount in _counts(event):
        tallies.add(event.tenant, name, label, amount)


def _counts(event: Event) -> Iterator[tuple[str, str, float]]:
    kind, detail = event.kind, event.detail
    if "ms" in detail:  # a whole turn, where other flagged events are single tool results
        yield "turns", detail["level"], 1
        yield "latency", str(LATENCY_MS[bisect.bisect_left(LATENCY_MS, detail["ms"])]), 1
        yield "latency_ms", "", detail["ms"]
        yield from (("signals", name, 1) for name in detail["signals"])
    if kind == "flagged":
        yield from (("flags", name, 1) for name in {flag["scanner"] for flag in detail["flags"]})
    elif kind in ("call", "withheld"):
        yield "calls", detail["call"]["decision"], 1
        if detail["call"]["decision"] == "deny":
            yield "denials", detail["call"]["rule"], 1
    elif kind == "approval" and "state" in detail:
        yield "approvals", detail["state"], 1
    elif kind == "refused":
        yield "refusals", detail["rule"], 1
    elif kind in ("failed", "alert"):
        yield "failures" if kind == "failed" else "alerts", "", 1
