"""Spans for turns and gate decisions, made from their audit events once those are committed."""

import time

from opentelemetry import trace
from opentelemetry.context import Context

from turnseal.alerts.decisions import CALLS, Fields
from turnseal.audit import Event
from turnseal.store import Transaction

_TRACED = (*CALLS, "turn", "flagged", "refused", "failed")


def note(tx: Transaction, event: Event, fields: Fields) -> None:
    if event.kind not in _TRACED:
        return
    spans = next((step for step in tx.afterwards if isinstance(step, _Spans)), None)
    if spans is None:
        tx.afterwards.append(spans := _Spans())
    spans.add(event, fields, seconds=max(tx.store.clock() - tx.now, 0))


class _Spans:
    """One transaction's. A turn records its calls and then itself, all in its last one."""

    def __init__(self) -> None:
        self._turn: tuple[Fields, int] | None = None
        self._steps: list[tuple[str, Fields, int, int]] = []

    def add(self, event: Event, fields: Fields, seconds: float) -> None:
        now = time.time_ns()
        if event.subject.startswith("turn_"):
            # An id begins with the millisecond in which it was made.
            self._turn = fields, int(event.subject[5:16], 16) * 10**6
        else:
            start = self._steps[-1][3] if self._steps else now - int(seconds * 1e9)
            self._steps.append(("gate" if event.kind in CALLS else "scan", fields, start, now))

    def __call__(self) -> None:
        turn = self._turn and _start("turn", *self._turn, None)
        parent = trace.set_span_in_context(turn) if turn else None
        for name, fields, start, end in self._steps:
            _start(name, fields, start, parent).end(end)
        if turn:
            turn.end()


def _start(name: str, fields: Fields, start: int, parent: Context | None) -> trace.Span:
    attributes = {f"turnseal.{key}": value for key, value in fields.items()}
    span = trace.get_tracer("turnseal").start_span(
        f"turnseal.{name}", parent, attributes=attributes, start_time=start
    )
    if fields["event"] == "failed":
        span.set_status(trace.StatusCode.ERROR)
    return span
