"""Cases: a request for an action, with its evidence, whose status lives outside the chat."""

from collections.abc import Mapping, Sequence
from typing import Any

from msgspec import structs

from turnseal import limits
from turnseal.cases import Case
from turnseal.errors import Conflict, Denied, InvalidInput, NotFound
from turnseal.gate import Approval, approvals
from turnseal.gate.approvals import CASES, Request
from turnseal.guard.access import Access, refuse_own_request, within_reach
from turnseal.guard.actions import Actions, Redeemed, Start
from turnseal.guard.core import Core
from turnseal.guard.session import to_json
from turnseal.identity import Caller, Principal
from turnseal.memory import incidents, records
from turnseal.store import Transaction

# These pass with time or a repair, so they delay a case and don't decide it.
_FOR_NOW = ("kill_switch", "freeze", "environments", "budgets", "identity", "facts")
_DECIDERS: Any = ("policy", "operator")


class Cases:
    """The application's side. Nothing here can approve."""

    def __init__(self, core: Core, caller: Caller) -> None:
        if not caller.principal.named:
            raise Denied("A case is for a named end user.", rule="caller")
        self._core, self._caller = core, caller

    def open(
        self, tool: str, arguments: Mapping[str, Any], *, conversation: str | None = None
    ) -> Approval:
        core, principal = self._core, self._caller.principal
        try:
            call = core.proposer.propose(principal, tool, to_json(dict(arguments)))
        except (TypeError, ValueError) as error:
            raise InvalidInput(f"The arguments can't be read as JSON: {error}.") from None
        if call.rule is None or call.fault:
            rule, reason = call.fault or ("unknown_tool", "the policy doesn't list this tool")
            raise Denied(f"No case was opened for {call.tool}: {reason}.", rule=rule)
        conversation = conversation or Actions(core).start(self._caller, Start())
        with core.visit(principal, conversation, durable=True) as visit:
            place = visit.place
            if len(approvals.cases_of(place.tx, place.owner, "")) >= limits.PENDING_APPROVALS:
                raise Denied("This user has too many open cases.", rule="approvals")
            body = structs.replace(core.gate.assess(place, call)[1], rule="", reason="")
            opened = CASES.open(
                place.tx, place.owner, body, conversation=conversation, digest=b"", lifetime=None
            )
            return approvals.view(opened)

    def add_evidence(self, id: str, claims: Sequence[str]) -> Approval:
        """Evidence is for a reviewer to read. The policy never does."""
        if isinstance(claims, str) or not claims:
            raise InvalidInput("Give a list of one or more record ids.")
        with self._core.store.transaction(durable=True) as tx:
            owner = self._caller.principal.owner(tx)
            incidents.settle(tx, owner.tenant)
            case = CASES.owned(tx, owner, id)
            for missing in set(claims) - records.usable(tx, owner, claims).keys():
                raise NotFound(f"This user has no current record {missing[:60]!r}.")
            evidence = tuple(dict.fromkeys((*case.body.evidence, *claims)))
            body = structs.replace(case.body, evidence=evidence)
            if case.state == "evidence_collected":
                return approvals.view(CASES.amend(tx, case, body))
            return approvals.view(CASES.move(tx, case, "evidence_collected", body=body))

    def get(self, id: str) -> Approval:
        with self._core.store.transaction() as tx:
            return approvals.view(CASES.owned(tx, self._caller.principal.owner(tx), id))

    def execute(self, id: str) -> Redeemed:
        """Use an approved case up, and get the call to run. The gate checks it again."""
        return Actions(self._core).use(self._caller, CASES, id)


class PolicyService:
    """The only way to `approved`. It takes a policy credential, or a reviewing operator's."""

    def __init__(self, core: Core, secret: str) -> None:
        self._core, self._access = core, Access(core.store, secret)

    def cases(self, status: str = "review_required", *, after: str = "") -> list[Approval]:
        with self._access.acting("viewer", _DECIDERS) as (tx, me):
            return list(map(approvals.view, CASES.page(tx, me.tenants, status, after)))

    def evidence(self, id: str) -> list[records.Record]:
        with self._access.acting("viewer", _DECIDERS) as (tx, me):
            case = within_reach(tx, me, CASES, id)
            incidents.settle(tx, case.owner.tenant)
            return list(records.usable(tx, case.owner, case.body.evidence).values())

    def assess(self, id: str) -> Approval:
        """Approve what the policy allows, reject what it forbids, and send the rest to review."""
        core = self._core
        with self._access.acting("approver", _DECIDERS) as (tx, me):
            case = within_reach(tx, me, CASES, id)
        asked = case.body
        user = Principal(asked.user, case.owner.tenant, asked.roles, as_of=case.created_at)
        call = core.proposer.propose(user, asked.tool, to_json(asked.arguments))
        with core.visit(user, case.conversation, durable=True) as visit:
            tx = visit.place.tx
            tx.lock_tenant(case.owner.tenant)
            case = CASES.owned(tx, case.owner, id)  # again: evidence may have been added
            if case.state != "evidence_collected":
                raise Conflict(f"{id} is {case.state}: only a case with evidence is assessed.")
            decision, body = core.gate.assess(visit.place, call)
            if decision.decision == "deny" and decision.rule in _FOR_NOW:
                decision.enforce()
            body = structs.replace(body, evidence=case.body.evidence, approver="user")
            if decision.decision == "allow":
                return self._approve(tx, case, body, me.name)
            case = CASES.move(tx, case, "review_required", body=body, by=me.name)
            if decision.decision == "deny" and decision.rule != "rule_error":
                case = CASES.move(tx, case, "rejected", by=me.name, rule=decision.rule)
            return approvals.view(case)

    def approve(self, id: str) -> Approval:
        with self._access.acting("approver", _DECIDERS) as (tx, me):
            case = within_reach(tx, me, CASES, id)
            if case.state != "review_required":
                raise Conflict(f"{id} is {case.state}, and is not in review.")
            refuse_own_request(me, case.body.user)
            return self._approve(tx, case, structs.replace(case.body, approver="operator"), me.name)

    def reject(self, id: str) -> Approval:
        with self._access.acting("approver", _DECIDERS) as (tx, me):
            case = within_reach(tx, me, CASES, id)
            return approvals.view(CASES.move(tx, case, "rejected", by=me.name))

    def _approve(self, tx: Transaction, case: Case[Request], body: Request, by: str) -> Approval:
        incidents.settle(tx, case.owner.tenant)
        incidents.refuse_if_quarantined(tx, case.owner.tenant, body.evidence)
        lifetime = self._core.config.approvals.valid_for
        return approvals.view(CASES.move(tx, case, "approved", lifetime=lifetime, body=body, by=by))
