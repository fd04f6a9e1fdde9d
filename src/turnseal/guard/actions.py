"""What an application does at the gate, outside a turn. A remote guard does the same over HTTP."""

import contextlib
from collections.abc import Callable
from typing import Any, Protocol, TypeVar

import msgspec

from turnseal import audit, limits
from turnseal.cases import Machine
from turnseal.errors import ApprovalRequired, Denied, InvalidInput, Stopped, TooLarge
from turnseal.gate import Approval, Decision, approvals, controls, origins, scope
from turnseal.gate.proposal import Proposal
from turnseal.gate.trail import Place
from turnseal.guard import stacking
from turnseal.guard.core import Core, has_effect
from turnseal.guard.screen import Finding
from turnseal.guard.state import Visit
from turnseal.identity import Caller, roles
from turnseal.memory import incidents
from turnseal.messages import Message, view
from turnseal.parsing import Json
from turnseal.store import new_id
from turnseal.store.conversations import Conversation

T = TypeVar("T")


class Start(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True):
    system: str | None = None
    scope: Any = None


class Note(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True):
    """Things that happened in a conversation whose model calls the guard doesn't see."""

    user: str | None = None
    document: str | None = None
    call: str | None = None
    result: str = ""
    scope: Any = None


class Call(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True):
    tool: str
    arguments: str = "{}"  # as text, so that the gate's own strict parser reads them
    defaults: str = ""
    schema: Json | None = None
    connection: str | None = None
    idempotency_key: str | None = None
    wire_id: str | None = None  # the model's id for the call, in case the gateway released it
    written: str = ""  # the arguments as the model wrote them, if they were converted since


class Result(msgspec.Struct, forbid_unknown_fields=True):
    text: str


class Shown(msgspec.Struct, frozen=True, omit_defaults=True):
    text: str | None = None  # what the model may read, if that isn't the result as it was


class Held(msgspec.Struct, frozen=True, omit_defaults=True):
    id: str | None = None  # the approval's
    status: str | None = None


class _Rehearsed(Exception):
    """Undoes a transaction that was only meant to find out."""


class RoleEvent(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True):
    revoked: list[str] = []
    version: int | None = None


class Redeemed(msgspec.Struct, frozen=True):
    """An approved call, now released. Run it with exactly these arguments."""

    id: str
    conversation: str
    tool: str
    arguments: Json


class Backend(Protocol):
    def start(self, caller: Caller, start: Start) -> str: ...
    def note(self, caller: Caller, conversation: str, note: Note) -> None: ...
    def decide(self, caller: Caller, conversation: str, call: Call) -> Decision: ...
    def hold(self, caller: Caller, conversation: str, call: Call) -> Held: ...
    def held(self, caller: Caller, conversation: str, call: Call) -> Held: ...
    def result(self, caller: Caller, conversation: str, call: str, result: Result) -> Shown: ...
    def release_charge(self, caller: Caller, conversation: str, call: str) -> None: ...
    def approval(self, caller: Caller, id: str) -> Approval: ...
    def confirm(self, caller: Caller, id: str, *, accept: bool) -> Approval: ...
    def redeem(self, caller: Caller, id: str) -> Redeemed: ...
    def roles_changed(self, caller: Caller, event: RoleEvent) -> None: ...
    def ensure_running(self, caller: Caller) -> None: ...
    async def run(self, step: Callable[[], T], *, small: bool = False) -> T: ...


class Actions:
    def __init__(self, core: Core) -> None:
        self._core = core

    def start(self, caller: Caller, start: Start) -> str:
        if start.system is not None:
            only(caller, "set the system prompt", "application", "agent")
        _check_texts(start.system)
        core = self._core
        with core.store.transaction() as tx:
            conversation = Conversation.new("owned", tx.now)
            visit = Visit.begin(tx, caller.principal.owner(tx), conversation)
            visit.state.system = [Message("system", start.system)] if start.system else []
            visit.hear(core.config, visit.state.system, core.tags(caller))
            _limit(visit.place, start.scope)
            visit.save()
        return conversation.id

    def note(self, caller: Caller, conversation: str, note: Note) -> None:
        only(caller, "write to the gate's record", "application", "agent")
        _check_texts(note.user, note.document, note.result)
        if note.result and note.call is None:
            raise InvalidInput("A `result` needs the id of its `call`.")
        core = self._core
        with core.visit(caller.principal, conversation) as visit:
            place = visit.place
            _limit(place, note.scope)
            if note.user is not None:
                visit.hear(core.config, [Message("user", note.user)], core.tags(caller))
            if note.document is not None:
                origins.note_document(place, core.config, note.document)
            if note.call is not None:
                core.gate.answer(place, note.call, note.result)

    def decide(self, caller: Caller, conversation: str, call: Call) -> Decision:
        proposal = self._propose(caller, call)
        durable = has_effect(proposal)
        with self._core.visit(caller.principal, conversation, durable=durable) as visit:
            return self._authorize(visit.place, proposal, call)

    def hold(self, caller: Caller, conversation: str, call: Call) -> Held:
        """Ask for the call's approval if it needs one. Nothing is released or charged."""
        core, proposal = self._core, self._propose(caller, call)
        if proposal.rule is None or not core.enforced:
            return Held()
        with contextlib.suppress(_Rehearsed), core.visit(caller.principal, conversation) as visit:
            # A preview is quick, but knows nothing of approvals given or charges collected.
            if core.gate.preview(visit.place, proposal).decision == "allow":
                raise _Rehearsed
            decision = self._authorize(visit.place, proposal, call)
            if decision.decision != "approval":
                raise _Rehearsed
            return Held(decision.id, "pending")
        return Held()

    def held(self, caller: Caller, conversation: str, call: Call) -> Held:
        """The last approval that exactly this call asked for in this conversation."""
        proposal = self._propose(caller, call)
        with self._core.visit(caller.principal, conversation) as visit:
            case = stacking.latest_approval(visit.place, proposal)
        return Held(case.id, case.state) if case else Held()

    def result(self, caller: Caller, conversation: str, call: str, result: Result) -> Shown:
        """Record a call's result, and take planted passages out of it."""
        only(caller, "write to the gate's record", "application", "agent")
        _check_texts(result.text)
        core, message = self._core, Message("tool", result.text)
        finding = core.screen.read(message, ()) if core.screen else None
        with core.visit(caller.principal, conversation) as visit:
            core.gate.answer(visit.place, call, result.text)
            if finding and finding.flags:
                _flag(visit, call, finding, enforced=core.enforced)
        shown = view.shown(message, finding.edit) if finding and core.enforced else None
        return Shown(shown.text if shown and shown.text != result.text else None)

    def release_charge(self, caller: Caller, conversation: str, call: str) -> None:
        only(caller, "release a charge", "application")
        with self._core.visit(caller.principal, conversation, durable=True) as visit:
            self._core.gate.release_charge(visit.place, call)

    def approval(self, caller: Caller, id: str) -> Approval:
        with self._core.store.transaction() as tx:
            approval = approvals.view(approvals.MACHINE.owned(tx, caller.principal.owner(tx), id))
        # The reason quotes the policy, which is not for end users to read.
        hidden = caller.kind == "end_user"
        return msgspec.structs.replace(approval, reason="") if hidden else approval

    def confirm(self, caller: Caller, id: str, *, accept: bool) -> Approval:
        only(caller, "confirm for its user", "application", "end_user")
        settings = self._core.config.approvals
        with self._core.store.transaction(durable=True) as tx:
            case = approvals.MACHINE.owned(tx, caller.principal.owner(tx), id)
            if accept and case.body.approver != "user":
                raise Denied(f"{id} needs an operator's approval.", rule="approver")
            verdict: approvals.Verdict = "approved" if accept else "rejected"
            if case.state != verdict:  # a button may be pressed twice
                approvals.settle(tx, case, verdict, settings, by="user")
        return self.approval(caller, id)

    def redeem(self, caller: Caller, id: str) -> Redeemed:
        return self.use(caller, approvals.MACHINE, id)

    def use(self, caller: Caller, machine: Machine[approvals.Request], id: str) -> Redeemed:
        """Release the call of an approval or a case, once."""
        only(caller, "call tools", "application", "agent")
        core = self._core
        with core.store.transaction() as tx:
            approval = approvals.view(machine.owned(tx, caller.principal.owner(tx), id))
        _redeemable(approval)
        proposal = core.proposer.propose(
            caller.principal,
            approval.tool,
            msgspec.json.encode(approval.arguments).decode(),
            connection=approval.connection,
        )
        with core.visit(caller.principal, approval.conversation, durable=True) as visit:
            place = visit.place
            place.tx.lock_tenant(place.owner.tenant)
            case = machine.owned(place.tx, place.owner, id)  # again, now under the lock
            _redeemable(approvals.view(case))
            if case.body.evidence:
                incidents.settle(place.tx, place.owner.tenant)
                incidents.refuse_if_quarantined(place.tx, place.owner.tenant, case.body.evidence)
            decision = core.gate.authorize(
                place, proposal, new_id("call"), runs=True, approval=case
            )
        decision.enforce()
        return Redeemed(decision.id, approval.conversation, approval.tool, approval.arguments)

    def roles_changed(self, caller: Caller, event: RoleEvent) -> None:
        only(caller, "speak for the identity source", "application")
        if not caller.principal.named:
            raise InvalidInput("Name the user whose roles changed.")
        with self._core.store.transaction(durable=True) as tx:
            owner = caller.principal.owner(tx)
            roles.record_event(tx, owner, revoked=event.revoked, version=event.version)

    def ensure_running(self, caller: Caller) -> None:
        with self._core.store.transaction() as tx:
            in_force = controls.in_force(tx, caller.principal.owner(tx), "")
        if "kill" in in_force and self._core.enforced:
            raise Stopped("The kill switch is on. Only an operator can lift it.")

    async def run(self, step: Callable[[], T], *, small: bool = False) -> T:
        return await self._core.run(step, small=small)

    def _propose(self, caller: Caller, call: Call) -> Proposal:
        only(caller, "call tools", "application", "agent")
        return self._core.proposer.propose(
            caller.principal,
            call.tool,
            call.arguments,
            schema=call.schema,
            connection=call.connection,
            defaults=call.defaults,
        )

    def _authorize(self, place: Place, proposal: Proposal, call: Call) -> Decision:
        core, outer = self._core, None
        if call.wire_id:
            outer = stacking.find(place, core.config, proposal, call.wire_id, call.written)
        decision = core.gate.authorize(
            place,
            outer.call if outer else proposal,
            new_id("call"),
            runs=True,
            idempotency_key=call.idempotency_key,
            approval=outer.approval if outer else None,
        )
        if outer and decision.released:
            outer.claim(place)
        return decision


def only(caller: Caller, action: str, *kinds: str) -> None:
    if caller.kind not in kinds:
        who = "An end-user token" if caller.kind == "end_user" else "An agent's key"
        raise Denied(f"{who} can't {action}.", rule="caller")


def _limit(place: Place, given: object) -> None:
    if given is not None:
        place.trail.limit(scope.parse(given))
        id = place.conversation.id
        audit.record(place.tx, place.owner, "scope", id, scope=place.trail.scope, conversation=id)


def _flag(visit: Visit, call: str, finding: Finding, *, enforced: bool) -> None:
    place, state = visit.place, visit.state
    state.count(flag.scanner for flag in finding.flags)
    audit.record(
        *(place.tx, place.owner, "flagged", call),
        conversation=place.conversation.id,
        level=state.trail.risk.levels[-1] if state.trail.risk.levels else "normal",
        score=round(place.conversation.risk, 3),
        signals={},
        flags=finding.flags,
        problems=[],
        calls=[],
        enforced=enforced,
    )


def _redeemable(approval: Approval) -> None:
    if approval.status == "pending":
        raise ApprovalRequired(f"{approval.id} is still pending.", id=approval.id)
    if approval.status != "approved":
        message = f"{approval.id} is {approval.status}, so it can't be redeemed."
        raise Denied(message, rule="approvals", id=approval.id)


def _check_texts(*texts: str | None) -> None:
    for text in filter(None, texts):
        if len(text) > limits.TEXT_CHARS:
            raise TooLarge(f"The text is longer than {limits.TEXT_CHARS:,} characters.")
