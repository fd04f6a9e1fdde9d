"""Replace the start of a long owned conversation, in the prompt only, with a summary.

The transcript, the risk, origins and budgets are untouched, so a summariser can change none.
"""

import logging

from turnseal.errors import InvalidInput, TurnsealError
from turnseal.guard.core import Core
from turnseal.guard.intake import Intake, Request, reopen
from turnseal.identity import Caller
from turnseal.memory import Record, incidents, lineage, recall, records, summaries
from turnseal.memory.writing import Provenance, Writer
from turnseal.messages import Message, view
from turnseal.messages.documents import document_span, own_words

_LONGEST = 12_000  # characters in a summary
_log = logging.getLogger("turnseal")


def if_due(core: Core, request: Request, intake: Intake) -> Record | None:
    limit, history = core.config.history.compact_after, intake.history
    if limit is None or not history.openings or _tokens(history.messages) <= limit:
        return None
    # The newest turns stay as they are: a quarter of the room, and at least the last one.
    number, index = history.openings[-1]
    kept = _tokens(history.messages[index:])
    for earlier, start in reversed(history.openings[:-1]):
        if (kept := kept + _tokens(history.messages[start:index])) > limit // 4:
            break
        number, index = earlier, start
    if _tokens(history.messages[:index]) < limit // 2:
        return None  # or one long turn would cost a summary on every turn after it
    try:
        return _compact(core, request, intake, number, index)
    except TurnsealError as error:  # the whole history is longer, but it loses nothing
        _log.warning("%s was not compacted: %s", history.conversation.id, error)
        return None


def now(core: Core, caller: Caller, conversation: str) -> Record:
    """Compact all but the last user turn."""
    request = Request(caller, [], conversation)
    intake = reopen(core, request)
    number, index = intake.history.openings[-1] if intake.history.openings else (0, 0)
    if not index:
        raise InvalidInput("There is nothing to compact: the last user turn always stays.")
    return _compact(core, request, intake, number, index)


def _compact(core: Core, request: Request, intake: Intake, number: int, index: int) -> Record:
    """Summarise what comes before turn `number`, whose first message is at `index`."""
    id, principal, earlier = (
        intake.history.conversation.id,
        request.caller.principal,
        intake.summary,
    )
    texts = _by_speaker(core, request.caller, intake, index)
    with core.store.transaction() as tx:
        incidents.settle(tx, principal.tenant)
        seen = set(lineage.parents(tx, id))
        if held := incidents.held_among(tx, seen):
            texts.pop("assistant", None)  # it may be repeating what is now in quarantine
        trusts = [record.trust for record in records.usable(tx, intake.owner, seen).values()]
    room = min(core.config.history.compact_after or _LONGEST, _LONGEST)
    parts = summaries.summarise(texts, core.memory_model(request.model), max(room, 300))
    with core.visit(principal, id) as visit:
        tx, state = visit.place.tx, visit.state
        incidents.settle(tx, principal.tenant)
        provenance = Provenance("compaction", "model", f"turns before {number}", id, seen - held)
        # Its purpose is the conversation, so that no other session recalls it.
        writer = Writer(tx, intake.owner, core.config.memory, id, "restricted", provenance)
        summary = writer.summary(
            summaries.text_of(parts) or "Nothing was said.",
            writer.sources([earlier.id]) if earlier else [],
            parts=parts,
            trust=records.least_trust([*trusts, "untrusted" if "data" in parts else "user"]),
            refusals=state.trail.refusals,
            flags=state.flags,
            expires_at=tx.now + core.config.history.retention,
        )
        state.summary, state.summarised = summary.id, number - 1
    intake.history.start = index
    return summary


def _by_speaker(core: Core, caller: Caller, intake: Intake, end: int) -> summaries.Texts:
    """What the model would have been shown. Blocked messages and cut passages stay out."""
    history, tags = intake.history, core.tags(caller)
    texts = summaries.by_speaker([intake.summary] if intake.summary else [])
    for index, original in enumerate(history.messages[:end]):
        message = view.shown(original, history.edits.get(index)) or Message("user")
        said = {"data": message.text}
        if message.role == "assistant":
            calls = (f"(called {call.name} {call.arguments})" for call in message.calls)
            said = {"assistant": " ".join([message.text, *calls])}
        elif message.role == "user":
            # A cut may have taken a tag with it, and then the words can't be told apart.
            edit, span = history.edits.get(index), document_span(message.text, tags)
            if not (edit and edit.cuts):
                data = message.text[slice(*span)] if span else ""
                said = {"user": own_words(message, tags), "data": data}
        for whose, text in said.items():
            texts.setdefault(whose, []).append(text)
    return texts


def _tokens(messages: list[Message]) -> int:
    texts = (text for m in messages for text in (m.text, *(call.arguments for call in m.calls)))
    return sum(map(recall.tokens, texts)) + 4 * len(messages)
