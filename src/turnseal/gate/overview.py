"""A policy's decision table, worked out by the same function that decides calls."""

from collections.abc import Iterator
from typing import NamedTuple

from turnseal.gate.decision import Situation, decide
from turnseal.gate.expression import Expression
from turnseal.gate.policy import Policy, Rule


class Line(NamedTuple):
    """The outcomes for a call that meets every condition."""

    tool: str
    effect: str
    environment: str
    normally: str
    with_grant: str
    frozen: str
    conditions: list[str]


def overview(policy: Policy) -> Iterator[Line]:
    for tool, rule in policy.tools.items():
        # A constant is what it is, and anything else is taken to hold.
        allow = rule.allow and (rule.allow if rule.allow.source == "false" else Expression("true"))
        met = rule.model_copy(update={"allow": allow, "require": None, "kill_if": None})
        for environment in _environments(policy, rule):
            normally, granted, frozen = (
                _outcome(met, Situation(tool, {}, controls=state, environment=environment))
                for state in ((), ("grant",), ("grant", "freeze"))
            )
            conditions = list(_conditions(policy, tool, rule))
            yield Line(tool, rule.effect, environment or "", normally, granted, frozen, conditions)


def _outcome(rule: Rule, situation: Situation) -> str:
    decision = decide(rule, situation)
    return "confirm" if decision.approver == "user" else decision.decision


def _environments(policy: Policy, rule: Rule) -> list[str | None]:
    if rule.connection:
        return [policy.connections[rule.connection]]
    known = dict.fromkeys(policy.connections.values()) if rule.environments is not None else {}
    return [*known] or [None]


def _conditions(policy: Policy, tool: str, rule: Rule) -> Iterator[str]:
    if rule.kill_if:
        yield f"not {rule.kill_if.source}, else kill switch"
    if rule.require:
        yield f"{rule.require.source}, else deny"
    if rule.allow and rule.allow.source not in ("true", "false"):
        yield f"{rule.allow.source}, else {rule.otherwise}"
    for budget in rule.budgets:
        what = f"sum of {budget.sum.source}" if budget.sum else "calls"
        window = f" in {budget.window:g} s" if budget.window else ""
        yield f"{what} <= {budget.max:g} per {budget.per}{window}, else {rule.otherwise}"
    for name, origins in rule.origins.items():
        yield f"{name} from {' or '.join(origins) or 'nowhere'}, else approval"
    if rule.free:
        origins_of_links = " or ".join(rule.link_origins) or "nowhere"
        yield f"links in {', '.join(rule.free)} from {origins_of_links}, else approval"
    if rule.asked:
        yield f"the user said {' or '.join(rule.asked)}, else approval"
    if rule.effect == "outbound" and any(other.sensitive for other in policy.tools.values()):
        yield "nothing sensitive was read, else approval"
    for name, sequence in policy.sequences.items():
        if tool in sequence.calls[-1]:
            yield f"not the end of {name}, else {sequence.then}"
