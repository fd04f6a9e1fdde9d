"""The first transaction of a turn: what may this caller say, and which conversation is it?"""

from dataclasses import dataclass, field

from msgspec import structs

from turnseal import audit
from turnseal.errors import Denied, ForgedHistory, HistoryExpired, InvalidInput
from turnseal.gate import approvals
from turnseal.gate.scope import Scope
from turnseal.guard.core import Core
from turnseal.guard.state import State
from turnseal.history import History, ledger, owned, sealed
from turnseal.identity import Caller
from turnseal.messages import Message, canonical
from turnseal.parsing import Json
from turnseal.store import Owner, Transaction
from turnseal.store.conversations import Conversation

NEW = "new"


@dataclass(slots=True)
class Request:
    """One request, in no particular protocol. With no conversation or seal, the ledger is used."""

    caller: Caller
    messages: list[Message]
    conversation: str | None = None
    seal: str | None = None
    schemas: dict[str, Json] = field(default_factory=dict)
    scope: Scope | None = None
    replace: bool = False
    retry: bool = False
    idempotency_key: str | None = None


@dataclass(slots=True)
class Intake:
    owner: Owner
    messages: list[Message]  # the whole conversation, with system messages in their places
    history: History
    state: State
    outcomes: list[approvals.Approval]  # approvals that the model has yet to hear about


def admit(core: Core, request: Request, id: str) -> Intake:
    with core.store.transaction() as tx:
        owner = request.caller.principal.owner(tx)
        try:
            return _admit(core, tx, owner, request, id)
        except Denied as error:
            refusal = error
            audit.record(tx, owner, "refused", id, rule=error.rule, reason=str(error))
    refusal.id = id
    raise refusal


def _admit(core: Core, tx: Transaction, owner: Owner, request: Request, id: str) -> Intake:
    _check(request)
    # Clients keep an empty reply or drop it, so it is never part of the record.
    messages = [m for m in request.messages if m.role != "assistant" or not canonical.is_empty(m)]
    if request.caller.kind == "end_user":  # some servers paste a message's other fields in unread
        messages = [structs.replace(m, extra={}) if m.role == "user" else m for m in messages]
    dialogue = [message for message in messages if message.role != "system"]
    system = [message for message in messages if message.role == "system"]
    if request.conversation is None:
        history = _verify(core, tx, owner, request, dialogue)
        state = State.of(owner, history.conversation)
    else:
        history, state = _extend(core, tx, owner, request, dialogue)
        system = system or state.system
        messages = [*system, *history.messages]
    if not system and core.config.system_prompt:
        messages = [Message("system", core.config.system_prompt), *messages]
    cases = (approvals.MACHINE.get(tx, approval) for approval in state.trail.approvals)
    outcomes = [approvals.view(case) for case in cases if case and case.state != "pending"]
    # Written before the model is called, so that a store that can't be written stops the turn.
    audit.record(tx, owner, "received", id, conversation=history.conversation.id)
    return Intake(owner, messages, history, state, outcomes)


def _check(request: Request) -> None:
    if request.conversation is not None and request.seal is not None:
        raise InvalidInput("Send a conversation id or a seal, not both.")
    if request.replace and request.conversation is None:
        raise InvalidInput("`replace` needs an owned conversation. Otherwise, edit the history.")
    if not request.messages and not request.replace:
        raise InvalidInput("`messages` is empty.")
    if request.caller.kind == "end_user" and (
        request.schemas or any(m.role in ("system", "tool") for m in request.messages)
    ):
        raise Denied(
            "An end-user token may only add user turns: no system prompt, tools or tool results.",
            rule="caller",
        )


def _verify(
    core: Core, tx: Transaction, owner: Owner, request: Request, dialogue: list[Message]
) -> History:
    settings, caller = core.config.history, request.caller
    unknown_turns = caller.unknown_turns or settings.unknown_turns
    if request.seal is None:
        history = ledger.verify(
            tx,
            owner,
            dialogue,
            named=caller.principal.named,
            unknown_turns=unknown_turns if core.enforced else "drop",
            retention=settings.retention,
        )
        if unknown_turns != "refuse":
            history.problems = []
        return history
    try:
        history = sealed.verify(tx, owner, dialogue, request.seal, retention=settings.retention)
    except (ForgedHistory, HistoryExpired) as error:
        if core.enforced:
            raise
        history = sealed.verify(tx, owner, dialogue, "", retention=settings.retention)
        history.problems.append(str(error))
    if history.problems and core.enforced:
        raise sealed.mismatch(history.problems[-1])
    return history


def _extend(
    core: Core, tx: Transaction, owner: Owner, request: Request, new: list[Message]
) -> tuple[History, State]:
    if request.conversation == NEW:
        conversation = Conversation.new("owned", tx.now)
    else:
        retention = core.config.history.retention
        conversation = owned.get(tx, owner, str(request.conversation), retention=retention)
    state = State.of(owner, conversation)
    retry = request.retry and not state.failed
    return owned.extend(tx, owner, conversation, new, replace=request.replace, retry=retry), state
