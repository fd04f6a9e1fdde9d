"""What alerts and telemetry add to a turn, and how they stand a flood.

python -m bench.alerts
"""

import contextlib
import logging
import os
import tempfile
import time

from apprise.plugins.slack import NotifySlack
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider

from tests.alerts.receivers import POLICY, SECRET, SLACK, Receiver, ask, eventually
from turnseal import Guard, Principal
from turnseal.guard.operator import first_operator

TURNS, ROUNDS, FLOOD = 500, 8, 5000


@contextlib.contextmanager
def guarding(config):
    with (
        tempfile.TemporaryDirectory() as folder,
        Guard(POLICY | {"store": f"sqlite:///{folder}/db", "detectors": False} | config) as guard,
    ):
        yield guard


def turn_costs(alerts):
    """The arms take turns, and each keeps its best round, since other work only adds time."""
    arms = {
        "nothing on": {},
        "a webhook and a notice": {"alerts": alerts},
        "JSON logs": {"telemetry": {"logs": "json"}},
        "traces, with no exporter": {"telemetry": {"traces": True}},
    }
    trace.set_tracer_provider(TracerProvider())
    logging.getLogger("turnseal.decisions").addHandler(logging.FileHandler(os.devnull))
    best = dict.fromkeys(arms, float("inf"))
    with contextlib.ExitStack() as stack:
        guards = {name: stack.enter_context(guarding(config)) for name, config in arms.items()}
        for name, guard in [*guards.items()] * ROUNDS:
            started = time.thread_time()
            for number in range(TURNS):
                guard.chat(Principal("ana"), f"Question {started} {number}", lambda _: "Answer")
            best[name] = min(best[name], (time.thread_time() - started) / TURNS)
    for name, seconds in best.items():
        print(f"{name}: {seconds * 1e6:.0f} µs of CPU a turn")


def flood(alerts, receiver):
    def has_kill(posted):
        return any(b"Stop everything" in each.body for each in receiver.at(posted))

    with guarding({"alerts": alerts}) as guard:
        operator = guard.operator(first_operator(guard.core.store, "root"))
        started = time.monotonic()
        for number in range(FLOOD):
            ask(guard, "wipe" if number % 2 else "refund", user=f"user{number}")
        killed, backlog = time.monotonic(), FLOOD - len(receiver.at("hook"))
        operator.kill("Stop everything")
        eventually(lambda: has_kill("slack") and has_kill("hook"))
        print(f"{FLOOD} events in {killed - started:.0f} s, with {backlog} webhooks still queued")
        print(f"the operator's kill reached both in {time.monotonic() - killed:.2f} s")
        eventually(lambda: len(receiver.at("hook")) > FLOOD)
        ids = {each.headers["webhook-id"] for each in receiver.at("hook")}
        print(f"{len(receiver.at('slack'))} notices, and {len(receiver.at('hook'))} webhooks")
        print(f"with {len(ids)} ids, all sent after {time.monotonic() - started:.0f} s")


def main():
    with Receiver().listening() as receiver:
        NotifySlack.webhook_url = f"{receiver.url}/slack"
        alerts = {
            "webhooks": {"hook": {"url": f"{receiver.url}/hook", "secrets": [SECRET]}},
            "notices": {"team": {"url": SLACK}},
        }
        turn_costs(alerts)
        flood(alerts, receiver)


if __name__ == "__main__":
    main()
