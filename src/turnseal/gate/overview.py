"""A policy's decision table, worked out by the same function that decides calls."""

from collections.abc import Iterator
from typing import NamedTuple

from turnseal.gate.decision import Situation, decide
from turnseal.gate.expression import Expression
from turnseal.gate.policy import Policy, Rule


class Line(NamedTuple):
    """The outcomes for a call. "If met" stands for all of its conditions."""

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
        if rule.origins and not allow:
            allow = Expression("true")
        met = rule.model_copy(update={"allow": allow, "require": None, "kill_if": None})
        conditions = [*_limits(rule), *_holds(policy, tool, rule)]
        for environment in _environments(policy, rule):
            normally, granted, frozen = (
                _outcome(met, Situation(tool, {}, controls=on, environment=environment), conditions)
                for on in ((), ("grant",), ("grant", "freeze"))
            )
            yield Line(tool, rule.effect, environment or "", normally, granted, frozen, conditions)


def notes(policy: Policy) -> Iterator[str]:
    """What a valid policy's author may not expect."""
    for tool, rule in policy.tools.items():
        for name in sorted(rule.facts - set(policy.facts)):
            yield f"{tool} reads facts.{name}, which must be given as `Guard(facts=...)`."
        if rule.origins and rule.otherwise == "deny" and "otherwise" in rule.model_fields_set:
            yield (
                f"{tool} has `otherwise: deny`, which is for `allow` and `budgets`. "
                "An argument that fails `origins` waits for approval."
            )


def _outcome(rule: Rule, situation: Situation, conditions: list[str]) -> str:
    decision = decide(rule, situation)
    outcome = "confirm" if decision.approver == "user" else decision.decision
    return f"{outcome} if met" if conditions and outcome != "deny" else outcome


def _environments(policy: Policy, rule: Rule) -> list[str | None]:
    if rule.connection:
        return [policy.connections[rule.connection]]
    known = dict.fromkeys(policy.connections.values()) if rule.environments is not None else {}
    return [*known] or [None]


def _duration(seconds: float) -> str:
    # A single day reads better as 24h.
    units = [("d", 86400)] * (seconds > 86400) + [("h", 3600), ("m", 60)]
    unit, size = next(((u, size) for u, size in units if seconds % size == 0), ("s", 1))
    return f"{seconds / size:.15g}{unit}"


def _limits(rule: Rule) -> Iterator[str]:
    if rule.json_schema:
        yield "the arguments fit the schema, else deny"
    if rule.kill_if:
        yield f"not ({rule.kill_if.source}), else kill switch"
    if rule.require:
        yield f"{rule.require.source}, else deny"
    if rule.allow and rule.allow.source not in ("true", "false"):
        yield f"{rule.allow.source}, else {rule.otherwise}"
    for budget in rule.budgets:
        what = f"sum of {budget.sum.source}" if budget.sum else "calls"
        window = f" in {_duration(budget.window)}" if budget.window else ""
        yield f"{what} <= {budget.max:.15g} per {budget.per}{window}, else {rule.otherwise}"
    for level, tightened in rule.from_level.items():
        yield f"the level is below {level}, else {tightened}"


def _holds(policy: Policy, tool: str, rule: Rule) -> Iterator[str]:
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
        if tool in sequence.calls[-1] and sequence.then != "alert":
            yield f"not the end of {name}, else {sequence.then}"
    if policy.unusual.then == "approval":
        yield "not unusual after the call before, else approval"
