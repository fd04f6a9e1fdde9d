"""The first transaction of a turn: what may this caller say, and which conversation is it?"""

import time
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
from turnseal.memory import Record, incidents, records, search
from turnseal.memory.writing import check_scope
from turnseal.messages import Edit, Message, canonical
from turnseal.messages.documents import own_words
from turnseal.parsing import Json
from turnseal.store import Owner, Transaction, new_id
from turnseal.store.conversations import Conversation
from turnseal.trajectory import account
from turnseal.trajectory.account import Account

NEW = "new"
_PATIENCE = 1.0  # seconds that a new session waits to know what the last one learnt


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
    chat: str = ""  # a front end's own id for the conversation
    utility: bool = False  # a title, a summary or the like: no tools, levels, history or memory
    purpose: str | None = None  # of the memory to use
    model: str | None = None  # the upstream's name for it


@dataclass(slots=True)
class Intake:
    owner: Owner
    messages: list[Message]  # the whole conversation, with system messages in their places
    history: History
    state: State
    summary: Record | None = None  # stands for the start of an owned conversation
    account: Account = field(default_factory=Account)
    outcomes: list[approvals.Approval] = field(default_factory=list)  # news for the model
    cases: list[approvals.Approval] = field(default_factory=list)
    memories: list[Record] = field(default_factory=list)
    query: str = ""  # the user's last words, which `memories` were found by
    turn: str = ""  # its id
    seconds: float = 0.0  # that admitting it took


def admit(core: Core, request: Request) -> Intake:
    id, started = new_id("turn"), time.perf_counter()
    opens = all(message.role in ("system", "user") for message in request.messages)
    if opens and request.conversation in (None, NEW):
        core.background.wait(request.caller.principal, _PATIENCE)
    with core.store.transaction() as tx:
        owner = request.caller.principal.owner(tx)
        try:
            intake = _admit(core, tx, owner, request, id)
            intake.turn, intake.seconds = id, time.perf_counter() - started
            return intake
        except Denied as error:
            refusal = error
            audit.record(tx, owner, "refused", id, rule=error.rule, reason=str(error))
    refusal.id = id
    raise refusal


def reopen(core: Core, request: Request) -> Intake:
    """An owned conversation as it stands, with nothing new."""
    with core.store.transaction() as tx:
        owner = request.caller.principal.owner(tx)
        conversation, state, summary = _owned(core, tx, owner, request)
        history = owned.stored(tx, owner, conversation, state.summarised if summary else 0)
    return Intake(owner, history.messages, history, state, summary)


def _admit(core: Core, tx: Transaction, owner: Owner, request: Request, id: str) -> Intake:
    _check(request)
    # Clients keep an empty reply or drop it, so it is never part of the record.
    messages = [m for m in request.messages if m.role != "assistant" or not canonical.is_empty(m)]
    if request.caller.kind == "end_user":  # some servers paste a message's other fields in unread
        messages = [structs.replace(m, extra={}) if m.role == "user" else m for m in messages]
    dialogue = [message for message in messages if message.role != "system"]
    system = [message for message in messages if message.role == "system"]
    if request.utility:
        history, state, summary = _quoted(tx, dialogue), State(), None
        request.scope = {}
    elif request.conversation is None:
        history = _verify(core, tx, owner, request, dialogue)
        state, summary = State.of(owner, history.conversation), None
    else:
        conversation, state, summary = _owned(core, tx, owner, request)
        history = owned.extend(
            *(tx, owner, conversation, dialogue),
            replace=request.replace,
            retry=request.retry and not state.failed,
            summarised=state.summarised if summary else 0,
        )
        system = system or state.system
        messages = [*system, *history.messages]
    if not system and core.config.system_prompt:
        messages = [Message("system", core.config.system_prompt), *messages]
    intake = Intake(owner, messages, history, state, summary)
    if not request.utility:
        _read_news(core, tx, request, intake)
    # Written before the model is called, so that a store that can't be written stops the turn.
    audit.record(tx, owner, "received", id, conversation=history.conversation.id)
    return intake


def _read_news(core: Core, tx: Transaction, request: Request, intake: Intake) -> None:
    asked = (approvals.MACHINE.get(tx, id) for id in intake.state.trail.approvals)
    intake.outcomes = [approvals.view(case) for case in asked if case and case.state != "pending"]
    if not request.caller.principal.named:
        return
    if core.screen:
        intake.account = account.read(tx, intake.owner, core.config.trajectory.account)
    cases = approvals.cases_of(tx, intake.owner, intake.history.conversation.id)
    intake.cases = list(map(approvals.view, cases))
    if (settings := core.config.memory).enabled:
        check_scope(purpose := request.purpose or settings.purpose, settings.classification)
        incidents.settle(tx, intake.owner.tenant)
        asking = next((m for m in reversed(intake.history.messages) if m.role == "user"), None)
        intake.query = query = own_words(asking, core.tags(request.caller)) if asking else ""
        intake.memories = search.candidates(
            tx, intake.owner, purpose, settings.classification, query, settings.recall_tokens
        )


def _check(request: Request) -> None:
    if request.conversation is not None and request.seal is not None:
        raise InvalidInput("Send a conversation id or a seal, not both.")
    if request.replace and request.conversation is None:
        raise InvalidInput("`replace` needs an owned conversation. Otherwise, edit the history.")
    if not request.messages and not request.replace:
        raise InvalidInput("`messages` is empty.")
    if request.caller.kind == "end_user" and (
        request.schemas
        or request.purpose
        or request.utility
        or any(m.role in ("system", "tool") for m in request.messages)
    ):
        raise Denied(
            "An end-user token may only add user turns: no system prompt, tools or tool results.",
            rule="caller",
        )


def _quoted(tx: Transaction, dialogue: list[Message]) -> History:
    """A conversation of its own that nothing can continue, with the other side's turns as data."""
    edits = {index: Edit(quote=True) for index, m in enumerate(dialogue) if m.role != "user"}
    fresh = [index for index in range(len(dialogue)) if index not in edits]
    conversation = Conversation.new("sealed", tx.now)
    return History(conversation, dialogue, fresh=fresh, revised=[*edits], edits=edits)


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
            chat_id=request.chat,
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
        raise sealed.mismatch(history.culprit)
    return history


def _owned(
    core: Core, tx: Transaction, owner: Owner, request: Request
) -> tuple[Conversation, State, Record | None]:
    """A summary that is in quarantine, or from before a reset, is passed over."""
    if request.conversation == NEW:
        return Conversation.new("owned", tx.now), State(), None
    retention = core.config.history.retention
    conversation = owned.get(tx, owner, str(request.conversation), retention=retention)
    state = State.of(owner, conversation)
    if state.summarised <= conversation.floor:
        return conversation, state, None
    incidents.settle(tx, owner.tenant)
    return conversation, state, records.usable(tx, owner, [state.summary]).get(state.summary)
