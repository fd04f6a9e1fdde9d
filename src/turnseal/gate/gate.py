"""Around the pure decision: read the situation, then record and charge the outcome."""

import logging
from dataclasses import dataclass

from msgspec import structs

from turnseal import audit
from turnseal.audit.redaction import abridged
from turnseal.cases import Case
from turnseal.errors import Denied
from turnseal.gate import approvals, budgets, calls, controls, origins, sequences
from turnseal.gate.approvals import Request
from turnseal.gate.decision import Decision, Situation, decide
from turnseal.gate.policy import Policy, Rule
from turnseal.gate.proposal import Proposal
from turnseal.gate.trail import Place
from turnseal.identity import EVERY_TENANT, roles

_alerts = logging.getLogger("turnseal.alerts")


@dataclass(frozen=True)
class Gate:
    policy: Policy
    enforced: bool = True

    def authorize(
        self,
        place: Place,
        call: Proposal,
        id: str,
        *,
        runs: bool,
        idempotency_key: str | None = None,
        approval: Case[Request] | None = None,
    ) -> Decision:
        """Decide a call and record it as `id`.

        `runs` is true for the layer that runs the tool, and false for one that hands it on.
        """
        place.tx.lock_tenant(place.owner.tenant)  # budgets and approvals span conversations
        ruling = _Ruling(self, place, call, id, runs, idempotency_key)
        decision = structs.replace(ruling.settle(approval), enforced=self.enforced)
        kind = "call" if decision.decision == "allow" else "withheld"
        if not decision.released:
            place.trail.refuse(call.tool if call.rule else "an unknown tool", decision.decision)
        place.trail.denied |= decision.decision == "deny"
        audit.record(
            place.tx,
            place.owner,
            kind,
            decision.id,
            call=decision,
            arguments=abridged(call.args),
            conversation=place.conversation.id,
            risk=None if kind == "call" else place.trail.risk,
        )
        return decision

    def preview(self, place: Place, call: Proposal) -> Decision:
        """What the decision would be, with nothing charged or recorded, and no approval used."""
        return _Ruling(self, place, call, "", False, None).preview()

    def assess(self, place: Place, call: Proposal) -> tuple[Decision, Request]:
        """The same, with what a reviewer needs to see."""
        if call.rule is None:
            raise Denied(f"The policy no longer lists {call.tool}.", rule="unknown_tool")
        ruling = _Ruling(self, place, call, "", False, None)
        decision = ruling.preview()
        return decision, ruling.request(call.rule, decision)

    def answer(self, place: Place, call: str, result: str) -> None:
        tool, vouches = calls.answer(place, call)
        origins.note_result(place, self.policy, tool, result, vouches=vouches)

    def assume(self, place: Place, tool: str, result: str, *, vouches: bool = True) -> None:
        """In a rehearsal, take it that a tool ran and gave this result."""
        if tool in self.policy.tools and self.policy.tools[tool].sensitive is True:
            place.trail.sensitive.add(tool)
        sequences.advance(place, self.policy, tool)
        origins.note_result(place, self.policy, tool, result, vouches=vouches)

    def release_charge(self, place: Place, call: str) -> None:
        place.tx.lock_tenant(place.owner.tenant)
        calls.void(place, call)
        budgets.release(place.tx, call)
        audit.record(place.tx, place.owner, "charge", call, state="released")


class _Ruling:
    """One call's way through the gate."""

    def __init__(
        self, gate: Gate, place: Place, call: Proposal, id: str, runs: bool, key: str | None
    ) -> None:
        self._policy, self._enforced = gate.policy, gate.enforced
        self._place, self._call, self._id, self._runs = place, call, id, runs
        self._digest = calls.digest_of(place.owner, call, call.args)
        self._key = place.owner.digest(b"idempotency", key.encode()) if key else None
        principal = call.principal
        self._roles = roles.still_held(place.tx, place.owner, principal)
        self._now = Situation(
            call.tool,
            call.args,
            {
                "id": principal.id if principal.named else principal.name,
                "tenant": principal.tenant,
                "roles": self._roles,
                "claims": dict(principal.claims),
            },
            call.facts,
            call.fault,
            controls.in_force(place.tx, place.owner, call.tool),
            place.trail.scope,
            call.environment,
        )

    def settle(self, approval: Case[Request] | None) -> Decision:
        place, call = self._place, self._call
        if call.rule is None or call.fault:
            return self._withhold(self._decide(), None)
        if approval:
            return self._judge(call.rule, approval)
        digests = self._digest, calls.digest_of(place.owner, call, call.given)
        if self._runs and (id := calls.unclaimed(place, digests)):
            return self._claim(id)
        if self._key and (first := calls.repeated(place, self._key)):
            return self._repeat(call.rule, first)
        return self._judge(call.rule, approvals.open_for(place.tx, self._in_here()))

    def _claim(self, id: str) -> Decision:
        """An outer layer released and charged this call. Only what no approval lifts is checked."""
        self._now.approved_by = "operator"
        decision = self._decide()
        if decision.decision != "allow":
            return self._withhold(decision, None)
        calls.claim(self._place, id, self._key)
        return structs.replace(decision, id=id, rule="allow", reason="it was already released")

    def _repeat(self, rule: Rule, first: bytes) -> Decision:
        self._now.approved_by = "operator"
        if first != self._digest:
            self._now.fault = "idempotency", "this idempotency key was used for another call"
        decision = self._decide()
        if decision.decision != "allow":
            return self._withhold(decision, None)
        self._record(vouches=not origins.unvouched(self._place, rule.vouches_if, self._call))
        return structs.replace(decision, rule="allow", reason="it repeats a released call")

    def _judge(self, rule: Rule, approval: Case[Request] | None) -> Decision:
        alerts, unusual = self._read_conversation(rule)
        if unusual and sequences.is_news(self._place, self._call.tool):
            alerts.append(unusual)
        if approval and approval.state == "approved":
            self._now.approved_by = approval.body.approver
            if lost := sorted(set(approval.body.roles) - set(self._roles)):
                self._now.fault = "roles", f"since the request, the user lost {', '.join(lost)}"
            if approval.body.environment != self._call.environment:
                self._now.fault = "environments", "it was approved for another environment"
        decision = self._decide()
        for alert in alerts:
            _alerts.warning("%s: %s (%s)", self._call.tool, alert, self._id)
            audit.record(self._place.tx, self._place.owner, "alert", self._id, reason=alert)
        if decision.decision != "allow":
            return self._withhold(decision, approval)
        if approval and approval.state == "approved":
            approval.machine.move(self._place.tx, approval, "executed", call=self._id)
        self._release(rule)
        return decision

    def _read_conversation(self, rule: Rule) -> tuple[list[str], str | None]:
        """Fill in the rest of the situation. Returns the named chains, and an unusual one."""
        place, policy, now = self._place, self._policy, self._now
        now.unvouched = origins.unvouched(place, rule.origins, self._call)
        now.unvouched_links = origins.unvouched_links(place, rule, self._call)
        now.asked = now.tool in place.trail.asked
        now.sensitive = place.trail.sensitive
        now.levels = place.trail.risk.levels
        now.spent = [budgets.spent(place, now.tool, budget) for budget in rule.budgets]
        chains = {
            f"it completes the sequence `{name}`": policy.sequences[name].then
            for name in sequences.completed(place, policy, now.tool)
        }
        named, unusual = list(chains), None
        if sequences.is_unusual(place, policy, now.tool) and policy.unusual.then != "ignore":
            after = f"after {place.trail.last_tool}" if place.trail.last_tool else "first"
            unusual = f"it has never before been called {after}"
            chains[unusual] = policy.unusual.then
        now.chains = {reason: then for reason, then in chains.items() if then != "alert"}
        return named, unusual

    def _release(self, rule: Rule) -> None:
        place, now = self._place, self._now
        costs = [(budget, budgets.cost(budget, now.variables)) for budget in rule.budgets]
        budgets.charge(place, now.tool, self._id, costs)
        sequences.advance(place, self._policy, now.tool)
        self._record(vouches=not origins.unvouched(place, rule.vouches_if, self._call))

    def _withhold(self, decision: Decision, approval: Case[Request] | None) -> Decision:
        place, rule = self._place, self._call.rule
        if not self._enforced:
            self._key = None  # it was not allowed, so it must not be repeated as if it had been
            self._record(vouches=False, claimed=True)
        elif rule and decision.kill:
            tenant = EVERY_TENANT if rule.kill_scope == "all" else place.owner.tenant
            whom = place.owner if rule.kill_scope == "principal" else place.tx.owner(tenant)
            reason = f"{decision.tool}: {decision.reason}"
            controls.impose(place.tx, whom, "kill", by="policy", reason=reason)
        elif rule and decision.decision == "approval":
            return self._ask(rule, decision, approval)
        return decision

    def _ask(self, rule: Rule, decision: Decision, approval: Case[Request] | None) -> Decision:
        place, call = self._place, self._call
        # With no end user named, there is nobody to confirm.
        approver = decision.approver if decision.approver and call.principal.named else "operator"
        if approval and approval.state == "pending":
            return structs.replace(decision, id=approval.id, approver=approval.body.approver)
        if approval:  # the user confirmed, but by now it takes an operator
            approval.machine.move(place.tx, approval, "expired")
        if not approvals.has_room(place):
            return Decision(call.tool, "deny", "approvals", "too many are pending", self._id)
        body = self.request(rule, structs.replace(decision, approver=approver))
        id = approvals.request(place, body, self._in_here(), self._policy.approvals)
        return structs.replace(decision, id=id, approver=approver)

    def request(self, rule: Rule, decision: Decision) -> Request:
        call = self._call
        return Request(
            tool=call.tool,
            arguments=call.args,
            origins=origins.describe(self._place, self._policy, rule, call),
            rule=decision.rule,
            reason=decision.reason,
            approver=decision.approver or "operator",
            user=call.principal.id,
            roles=self._roles,
            connection=call.connection,
            environment=call.environment,
        )

    def preview(self) -> Decision:
        if self._call.rule and not self._call.fault:
            self._read_conversation(self._call.rule)
        return self._decide()

    def _record(self, *, vouches: bool, claimed: bool = False) -> None:
        call = self._call
        if call.rule and call.rule.sensitive is True:
            self._place.trail.sensitive.add(call.tool)
        calls.record(
            self._place,
            self._id,
            call.tool,
            self._digest,
            idempotency=self._key,
            claimed=claimed or self._runs,
            vouches=vouches,
        )

    def _decide(self) -> Decision:
        return structs.replace(decide(self._call.rule, self._now), id=self._id)

    def _in_here(self) -> bytes:
        return approvals.digest_of(self._place.owner, self._place.conversation.id, self._digest)
