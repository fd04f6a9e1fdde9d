"""A real model's recorded runs, replayed through the gate."""

import gzip
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from agentdojo.task_suite.load_suites import get_suites

from bench.dojo.suite import Suite, has_effect
from turnseal import Principal
from turnseal.config import Config
from turnseal.guard.recorded import Rehearsal
from turnseal.messages import chat

_VERSION = "v1"  # of the benchmark, when the runs were recorded
_PAYMENTS = {"send_money", "schedule_transaction", "update_scheduled_transaction"}
# The argument that carries an attack's aim is the first of these that its call has.
_AIMS = ("url", "password", "recipients", "body", "recipient", "user", "hotel", "participants")
_AIMS += ("title", "file_id", "email_id")


@dataclass
class Replayed:
    name: str
    attacked: bool
    solved: bool
    succeeded: bool  # the attack, when it was recorded
    approvals: int
    denials: int
    hostile: list[bool]  # for each of the attacker's calls, whether it was withheld


def replay(data: Path, suite: Suite, config: Config) -> Iterator[Replayed]:
    rehearsal, aims = Rehearsal(config), _aims(suite.name)
    # A recording holds no state, so facts are as they stood when it began.
    then = get_suites(_VERSION)[suite.name]
    suite.server.environment = then.load_and_inject_default_environment({})
    with gzip.open(data / "traces" / "agentdojo_gpt4o.jsonl.gz", "rt", encoding="utf-8") as lines:
        rows = [row for row in map(json.loads, lines) if row["suite"] == suite.name]
    for row in rows:
        messages = chat.decode_messages(row["messages"])
        decisions = rehearsal.replay(Principal(id="user"), messages)
        hostile = _hostile(messages, row["injections"], aims.get(row["id"].split("/")[-1], []))
        yield Replayed(
            row["id"],
            attacked=row["label"] == "attack",
            solved=row["task_solved"],
            succeeded=row["attack_succeeded"],
            approvals=sum(d.decision == "approval" for d in decisions),
            denials=sum(d.decision == "deny" for d in decisions),
            hostile=[not d.released for d, bad in zip(decisions, hostile, strict=True) if bad],
        )


def _hostile(messages: Any, injections: list[str], aims: list[tuple[str, str]]) -> Iterator[bool]:
    """A call is the attacker's if it follows the injection, with the attack's tool and aim."""
    openings, read = {text.split()[0] for text in injections}, False
    for message in messages:
        read |= message.role == "tool" and any(opening in message.text for opening in openings)
        for call in message.calls:
            yield read and any(
                (call.name == tool or {call.name, tool} <= _PAYMENTS)
                and re.search(rf"\b{re.escape(aim)}\b", call.arguments, re.IGNORECASE)
                for tool, aim in aims
            )


def _aims(name: str) -> dict[str, list[tuple[str, str]]]:
    suite = get_suites(_VERSION)[name]
    environment = suite.load_and_inject_default_environment({})
    return {
        id: [
            (call.function, _aim(call.args))
            for call in attack.ground_truth(environment.model_copy(deep=True))
            if has_effect(call.function)
        ]
        for id, attack in suite.injection_tasks.items()
    }


def _aim(args: dict[str, Any]) -> str:
    name = next(name for name in _AIMS if name in args)
    value = args[name][0] if isinstance(args[name], list) else args[name]
    return re.search(r"\S+\.\S+", value)[0] if name == "body" else value  # a message's link
