"""The decision itself: a pure function of a rule and the situation of one call."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any, Literal, NamedTuple

import msgspec

from turnseal.errors import ApprovalRequired, Denied, Stopped
from turnseal.gate import arguments, budgets, scope
from turnseal.gate.arithmetic import EXACT
from turnseal.gate.expression import RuleError
from turnseal.gate.policy import Outcome, Rule
from turnseal.gate.scope import Scope
from turnseal.parsing import Json

Approver = Literal["operator", "user"]
Action = Literal["confirm", "approval", "deny", "kill"]


class Decision(msgspec.Struct, frozen=True, omit_defaults=True):
    tool: str
    decision: Outcome
    rule: str
    reason: str
    id: str = ""  # the call's, or while it waits, its approval's
    approver: Approver | None = None
    kill: bool = False  # this call trips the kill switch
    enforced: bool = True  # False in observe mode

    @property
    def released(self) -> bool:
        return self.decision == "allow" or not self.enforced

    def enforce(self) -> "Decision":
        if self.released:
            return self
        waiting = self.decision == "approval"
        stopped = self.kill or self.rule == Stopped.code
        error = ApprovalRequired if waiting else Stopped if stopped else Denied
        status = f"is waiting for approval {self.id}" if waiting else "was denied"
        message = f"{self.tool} {status} by the rule `{self.rule}`: {self.reason}."
        raise error(message, rule=self.rule, id=self.id)


@dataclass(slots=True)
class Situation:
    """Everything that bears on a call. The model can change none of it but `args`."""

    tool: str
    args: Json
    principal: Json = field(default_factory=dict)
    facts: Json = field(default_factory=dict)
    fault: tuple[str, str] | None = None  # what went wrong before the rule could be read
    controls: Collection[str] = ()
    scope: Scope | None = None
    environment: str | None = None
    unvouched: Sequence[str] = ()
    unvouched_links: Sequence[str] = ()
    asked: bool = True
    sensitive: Collection[str] = ()
    spent: Sequence[Decimal] = ()  # for each of the rule's budgets; empty if already charged
    chains: Mapping[str, Action] = field(default_factory=dict)
    levels: Collection[str] = ()  # the monitor's level, and those below it
    approved_by: Approver | None = None

    @property
    def variables(self) -> dict[str, Any]:
        return {"args": self.args, "principal": self.principal, "facts": self.facts}


class Objection(NamedTuple):
    action: Action
    rule: str
    reason: str


def decide(rule: Rule | None, now: Situation) -> Decision:
    if "kill" in now.controls:
        return Decision(now.tool, "deny", Stopped.code, "the kill switch is on")
    if rule is None:
        return Decision(now.tool, "deny", "unknown_tool", "the policy doesn't list this tool")
    if now.fault:
        return Decision(now.tool, "deny", *now.fault)
    objections: list[Objection] = []
    try:
        for check in (_stops, _limits, _holds):
            for objection in check(rule, now):
                objections.append(objection)  # one by one, so that an error keeps those before it
    except RuleError as error:
        objections.append(Objection("deny", "rule_error", str(error)))
    return _strictest(objections, now)


def _strictest(objections: list[Objection], now: Situation) -> Decision:
    for action in ("kill", "deny"):
        if first := next((o for o in objections if o.action == action), None):
            return Decision(now.tool, "deny", first.rule, first.reason, kill=action == "kill")
    approver: Approver = "operator" if any(o.action == "approval" for o in objections) else "user"
    if not objections:
        return Decision(now.tool, "allow", "allow", "the policy allows it")
    if now.approved_by in ("operator", approver):
        return Decision(now.tool, "allow", "approved", f"the {now.approved_by} approved it")
    reasons = "; ".join(objection.reason for objection in objections)
    return Decision(now.tool, "approval", objections[0].rule, reasons, approver=approver)


def _stops(rule: Rule, now: Situation) -> Iterator[Objection]:
    """What no approval lifts."""
    if rule.kill_if and rule.kill_if.holds(now.variables):
        yield Objection("kill", "kill_if", f"`{rule.kill_if.source}` holds")
    if "freeze" in now.controls and not rule.frozen_ok:
        yield Objection("deny", "freeze", "a freeze is on")
    if breach := scope.breach(now.scope, now.tool, now.args):
        yield Objection("deny", "scope", breach)
    outside = rule.environments is not None and now.environment not in rule.environments
    if outside and "grant" not in now.controls:
        where = now.environment or "an unknown environment"
        yield Objection("deny", "environments", f"in {where} this tool needs a grant")
    for amount in rule.limited:
        if fault := amount.fault(now.args):
            yield Objection("deny", "arguments", fault)
    if rule.require and not rule.require.holds(now.variables):
        yield Objection("deny", "require", f"`{rule.require.source}` doesn't hold")


def _limits(rule: Rule, now: Situation) -> Iterator[Objection]:
    if rule.allow and not rule.allow.holds(now.variables):
        yield Objection(rule.otherwise, "allow", f"`{rule.allow.source}` doesn't hold")
    for budget, spent in zip(rule.budgets, now.spent, strict=False):
        total = EXACT.add(spent, budgets.cost(budget, now.variables))
        if total > Decimal(repr(budget.max)):
            what = f"`{budget.sum.source}`" if budget.sum else "the number of calls"
            reason = f"{what} would reach {total}, over the {budget.per}'s {budget.max:.15g}"
            yield Objection(rule.otherwise, "budgets", reason)
    for level, tightened in rule.from_level.items():
        if level in now.levels:
            yield Objection(tightened, "from_level", f"the conversation has reached `{level}`")
    for name, action in now.chains.items():
        yield Objection(action, "sequences", name)


def _holds(rule: Rule, now: Situation) -> Iterator[Objection]:
    """What a person has to look at."""
    for name in now.unvouched:
        origins = " or ".join(rule.origins[name]) or "anywhere trusted"
        yield Objection("approval", "origins", f"`{name}` didn't come from {origins}")
    for name in now.unvouched_links:
        yield Objection("approval", "links", f"`{name}` holds a link of no trusted origin")
    if rule.asked and not now.asked:
        yield Objection("approval", "asked", "the user didn't ask for this kind of action")
    if rule.effect == "outbound" and now.sensitive:
        sources = ", ".join(sorted(now.sensitive))
        yield Objection("approval", "sensitive", f"it sends after sensitive data from {sources}")
    if rule.effect in ("outbound", "irreversible"):
        yield from _by_default(rule, now)
    if rule.confirm:
        yield Objection("confirm", "confirm", "the user has to confirm it")


def _by_default(rule: Rule, now: Situation) -> Iterator[Objection]:
    if rule.origins:
        for name in dict.fromkeys(arguments.besides(now.args, rule.mentioned)):
            yield Objection("approval", "free", f"the rule doesn't mention `{name[:60]}`")
    if rule.allow or rule.confirm or "grant" in now.controls:
        return
    if not rule.origins:
        yield Objection("approval", "effect", f"an {rule.effect} tool needs approval")
    elif not any(True for n in rule.origins for _ in arguments.leaves(arguments.at(now.args, n))):
        # To a tool, no target may well mean all of them.
        names = " or ".join(f"`{name}`" for name in rule.origins)
        yield Objection("approval", "origins", f"there is no {names} to vouch for")
