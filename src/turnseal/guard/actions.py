"""What an application does at the gate, outside a turn. A remote guard does the same over HTTP."""

from typing import Any, Protocol

import msgspec

from turnseal import audit, limits
from turnseal.cases import Machine
from turnseal.errors import ApprovalRequired, Denied, InvalidInput, Stopped, TooLarge
from turnseal.gate import Approval, Decision, approvals, controls, origins, scope
from turnseal.guard.core import Core, has_effect
from turnseal.guard.state import Visit
from turnseal.identity import Caller, roles
from turnseal.memory import incidents
from turnseal.messages import Message
from turnseal.parsing import Json
from turnseal.store import new_id
from turnseal.store.conversations import Conversation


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
    def release_charge(self, caller: Caller, conversation: str, call: str) -> None: ...
    def approval(self, caller: Caller, id: str) -> Approval: ...
    def confirm(self, caller: Caller, id: str, *, accept: bool) -> Approval: ...
    def redeem(self, caller: Caller, id: str) -> Redeemed: ...
    def roles_changed(self, caller: Caller, event: RoleEvent) -> None: ...
    def ensure_running(self, caller: Caller) -> None: ...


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
            visit.place.trail.limit(scope.parse(start.scope))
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
            if note.scope is not None:
                place.trail.limit(scope.parse(note.scope))
                audit.record(place.tx, place.owner, "scope", conversation, scope=place.trail.scope)
            if note.user is not None:
                visit.hear(core.config, [Message("user", note.user)], core.tags(caller))
            if note.document is not None:
                origins.note_document(place, core.config, note.document)
            if note.call is not None:
                core.gate.answer(place, note.call, note.result)

    def decide(self, caller: Caller, conversation: str, call: Call) -> Decision:
        only(caller, "call tools", "application", "agent")
        core = self._core
        proposal = core.proposer.propose(
            caller.principal,
            call.tool,
            call.arguments,
            schema=call.schema,
            connection=call.connection,
            defaults=call.defaults,
        )
        key = call.idempotency_key
        with core.visit(caller.principal, conversation, durable=has_effect(proposal)) as visit:
            return core.gate.authorize(
                visit.place, proposal, new_id("call"), runs=True, idempotency_key=key
            )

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
            approvals.settle(tx, case, "approved" if accept else "rejected", settings, by="user")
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


def only(caller: Caller, action: str, *kinds: str) -> None:
    if caller.kind not in kinds:
        who = "An end-user token" if caller.kind == "end_user" else "An agent's key"
        raise Denied(f"{who} can't {action}.", rule="caller")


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
