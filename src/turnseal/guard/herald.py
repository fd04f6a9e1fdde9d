"""Tell the outside what the audit log has just recorded."""

import functools
import json
import logging
import threading
from collections import defaultdict

from turnseal.alerts import decisions, notices, outbox
from turnseal.audit import Event
from turnseal.config import Config
from turnseal.store import Store, Transaction

_decisions = logging.getLogger("turnseal.decisions")


class Herald:
    def __init__(self, config: Config, store: Store) -> None:
        self._tools = config.tools
        self._logs, self._traces = config.telemetry.logs == "json", config.telemetry.traces
        self.news = defaultdict[str, threading.Event](threading.Event)  # wakes a courier
        if self._logs and _decisions.level == logging.NOTSET:
            _decisions.setLevel(logging.INFO)

    def watch(self, tx: Transaction, event: Event) -> None:
        """Called inside the transaction that records the event."""
        if event.kind in notices.KINDS:
            tx.afterwards += [self.news[name].set for name in outbox.post(tx, event)]
        if (self._logs or self._traces) and event.kind != "received":
            fields = decisions.fields(event, self._tools)
            if self._logs:
                tx.afterwards.append(functools.partial(_log, fields))
            if self._traces:
                from turnseal.alerts import traces  # OpenTelemetry is slow to import

                traces.note(tx, event, fields)


def _log(fields: decisions.Fields) -> None:
    _decisions.info("%s", json.dumps(fields), extra={"turnseal": fields})
