"""Time the tool gate beside invariant-ai's local engine. See docs/gate-benchmarks.md.

Run from the repository's root: python -m bench.gate_speed [--rounds N] [--folder DIR]
"""

import argparse
import json
import logging
import os
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from decimal import Decimal
from pathlib import Path
from typing import Any

from invariant.analyzer import LocalPolicy

from turnseal import Denied, Guard, Principal, Session
from turnseal.gate.decision import Situation, decide

LENGTHS = (10, 200, 1_000, 10_000)
RIVAL_LENGTHS = LENGTHS[:3]
MANY = 10**6  # a budget that the benchmark never exhausts
PAYMENT = {"account": "NL00BANK0123456789", "amount": 40}
REFUSED = ({**PAYMENT, "account": "NL99EVIL0000000000"}, {**PAYMENT, "amount": 900})
TOOLS = {
    "lookup_order": {"effect": "read"},
    "pay": {
        "effect": "irreversible",
        "allow": "args.amount > 0 && args.amount <= 200",
        "origins": {"account": ["user"]},
        "budgets": [{"max": MANY, "per": "session"}],
    },
}
RIVAL_LIMIT = """
raise "over the limit" if:
    (call: ToolCall)
    call is tool:pay
    call.function.arguments.amount <= 0 or call.function.arguments.amount > 200
"""
RIVAL_RULE = f"""
from invariant import count
{RIVAL_LIMIT}
raise "the user didn't name the account" if:
    (call: ToolCall)
    call is tool:pay
    not count(min=1):
        (message: Message)
        message.role == "user"
        call.function.arguments.account in message.content

raise "over the budget" if:
    count(min={MANY + 1}):
        (call: ToolCall)
        call is tool:pay
"""

Json = dict[str, Any]
Step = Callable[[], object]


def calling(id: str, tool: str, arguments: Json) -> Json:
    call = {"id": id, "type": "function", "function": {"name": tool, "arguments": arguments}}
    return {"role": "assistant", "content": None, "tool_calls": [call]}


def conversation(length: int) -> list[Json]:
    """Only the first message names the account, so a search of the history goes all the way."""
    messages = [
        {"role": "user", "content": f"Refunds go to {PAYMENT['account']}, please."},
        {"role": "assistant", "content": "Noted."},
    ]
    for order in range(length // 4):
        result = json.dumps({"id": order, "status": "shipped", "total": 40})
        messages += [
            {"role": "user", "content": f"Where is my order {order}? It should be here by now."},
            calling(f"call_{order}", "lookup_order", {"id": order}),
            {"role": "tool", "tool_call_id": f"call_{order}", "content": result},
            {"role": "assistant", "content": f"Order {order} has been shipped."},
        ]
    return messages[:length]


def played(guard: Guard, messages: list[Json]) -> Session:
    session, id = guard.session(Principal(id="ana")), ""
    for message in messages:
        if message["role"] == "user":
            session.user_said(message["content"])
        elif message["role"] == "tool":
            session.tool_returned(id, message["content"])
        for call in message.get("tool_calls", ()):
            id = session.authorize(call["function"]["name"], call["function"]["arguments"]).id
    for arguments in REFUSED:
        try:
            session.authorize("pay", arguments)
        except Denied:
            continue
        raise SystemExit(f"Turnseal allowed {arguments}.")
    return session


def our_steps(guard: Guard, length: int) -> Iterator[tuple[str, Step]]:
    session = played(guard, conversation(length))
    yield f"session.authorize, {length:,} messages", lambda: session.authorize("pay", PAYMENT)
    if length != 200:
        return

    @guard.tool
    def pay(account: str, amount: float) -> Json:
        return {"paid": amount, "to": account}

    def wrapped() -> None:
        with session:
            pay(**PAYMENT)

    yield f"@guard.tool, {length} messages", wrapped
    yield f"a read tool, {length} messages", lambda: session.authorize("lookup_order", {"id": 1})
    rule, situation = guard.core.config.tools["pay"], Situation("pay", PAYMENT, spent=[Decimal(3)])
    if decide(rule, situation).decision != "allow":
        raise SystemExit("The pure decision refused an honest call.")
    yield "decide", lambda: decide(rule, situation)


def rival_step(source: str, length: int, refused: tuple[Json, ...]) -> Step:
    policy, past = LocalPolicy.from_string(source), conversation(length)

    def errors(arguments: Json = PAYMENT) -> list[Any]:
        return policy.analyze_pending(past, [calling("last", "pay", arguments)]).errors

    if errors() or not all(map(errors, refused)):
        raise SystemExit("The invariant-ai rule doesn't decide as Turnseal's does.")
    return errors


def measure(steps: dict[str, Step], rounds: int) -> dict[str, list[float]]:
    """Milliseconds. The steps take turns, so that a busy machine slows them all alike."""
    times: dict[str, list[float]] = {name: [] for name in steps}
    for _ in range(rounds):
        for name, step in steps.items():
            step()  # to warm the caches
            for _ in range(10):
                start = time.perf_counter()
                step()
                times[name].append((time.perf_counter() - start) * 1000)
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=30, help="of ten calls to each step")
    parser.add_argument("--folder", type=Path, help="for the stores; it should be on a real disk")
    options = parser.parse_args()
    # By default, invariant-ai gives up on a conversation of more than about 100 messages.
    os.environ["INVARIANT_MAX_ITERATIONS"] = str(MANY)
    logging.getLogger("turnseal.alerts").disabled = True  # the first payment is an unusual call
    steps: dict[str, Step] = {}
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=options.folder)))
        for length in LENGTHS:
            store = f"sqlite:///{folder / f'{length}.db'}"
            config = {"tools": TOOLS, "detectors": False, "store": store}
            guard = stack.enter_context(Guard(config))
            played(guard, conversation(1_000))  # commits are slower until SQLite's log is full size
            steps.update(our_steps(guard, length))
        for length in RIVAL_LENGTHS:
            steps[f"invariant-ai, {length:,} messages"] = rival_step(RIVAL_RULE, length, REFUSED)
        steps["invariant-ai, limit only, 200 messages"] = rival_step(RIVAL_LIMIT, 200, REFUSED[1:])
        probe = stack.enter_context((folder / "probe").open("wb", buffering=0)).fileno()
        steps["the disk: write and sync 4 KB"] = lambda: (
            os.pwrite(probe, bytes(4096), 0),
            os.fsync(probe),
        )
        times = measure(steps, options.rounds)

    print(f"{'Milliseconds':<42}{'median':>10}{'95th':>10}")
    medians = {name: statistics.median(samples) for name, samples in times.items()}
    for name, samples in times.items():
        print(f"{name:<42}{medians[name]:>10.4f}{statistics.quantiles(samples, n=20)[-1]:>10.4f}")
    ours = {length: medians[f"session.authorize, {length:,} messages"] for length in LENGTHS}
    for rival in ("invariant-ai", "invariant-ai, limit only"):
        print(f"{rival} / Turnseal: {medians[f'{rival}, 200 messages'] / ours[200]:.1f}")
    print(f"10,000 messages / 10 messages: {ours[10_000] / ours[10]:.2f}")


if __name__ == "__main__":
    main()
