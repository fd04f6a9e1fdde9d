"""From a match with the record to the `History` that the rest of the turn trusts."""

from msgspec import structs

from turnseal.history.alignment import Aligner, Alignment
from turnseal.history.turns import History, Turn
from turnseal.messages import Edit
from turnseal.store.conversations import Conversation


def resumed(aligner: Aligner, conversation: Conversation, turn: Turn, unknown: Edit) -> History:
    """The usual case: the last request, its reply, and something new. Old turns cost nothing."""
    reply = aligner.replies[-1]
    body = turn.body(aligner.tx, aligner.owner)
    if body.start and not conversation.floor:  # reopened, and what was hidden may be unscanned
        return rebuilt(
            aligner, aligner.align(conversation, turn, reply) or Alignment(conversation), unknown
        )
    history = History(conversation, aligner.messages, turn.number, body.start, edits=body.edits)
    history.exact = True
    if stripped := aligner.unverified_additions(reply, turn):
        history.edits[reply] = Edit(strip=stripped)
    _check_results(history, reply, unknown)
    if turn.number <= conversation.floor:
        history.hide_through(reply)
    _sort_inputs(history, reply)
    return history


def rebuilt(aligner: Aligner, found: Alignment, unknown: Edit) -> History:
    """Any other history. `unknown` is what to do with turns that the record lacks."""
    last = max(found.turns, default=-1)
    history = History(found.conversation, aligner.messages)
    history.parent = found.turns[last].number if found.turns else 0
    for reply in aligner.replies:
        if reply not in found.turns:
            _reject(
                history,
                reply,
                unknown,
                "is not a reply that was issued at this place",
                aligner.replies[-1],
            )
        elif stripped := aligner.unverified_additions(reply, found.turns[reply]):
            history.edits[reply] = Edit(strip=stripped)
    _check_results(history, _drop_cut_off_results(aligner, found, history), unknown)
    hidden = [i for i, turn in found.turns.items() if turn.number <= found.conversation.floor]
    if hidden:
        history.hide_through(max(hidden))
    _sort_inputs(history, last)
    history.revised = [*_recall_verdicts(aligner, found, history, last), *history.revised]
    return history


def _drop_cut_off_results(aligner: Aligner, found: Alignment, history: History) -> int:
    """A client that keeps the last N messages may begin with results whose call it dropped."""
    for index, message in enumerate(history.messages):
        if message.role != "tool" or aligner.digest(index) not in found.scanned:
            return index
        history.edits[index] = Edit(drop=True)
    return len(history.messages)


def _check_results(history: History, first: int, unknown: Edit) -> None:
    pending: set[str] = set()
    for index in range(first, len(history.messages)):
        message = history.messages[index]
        if message.role == "assistant":
            issued = history.edits.get(index) is not unknown
            pending = {call.id for call in message.calls} if issued else set()
        elif message.role == "tool" and message.call_id in pending:
            pending.remove(message.call_id)
        elif message.role == "tool":
            _reject(history, index, unknown, "answers no pending tool call")


def _sort_inputs(history: History, last_reply: int) -> None:
    """What follows the last verified reply is new, or, if quoted, text that needs scanning."""
    tail = range(last_reply + 1, len(history.messages))
    history.fresh = [index for index in tail if index not in history.edits]
    history.revised = [i for i in tail if i in history.edits and history.edits[i].quote]


def _recall_verdicts(aligner: Aligner, found: Alignment, history: History, last: int) -> list[int]:
    """Reuse the verdict on earlier text that was scanned before, and list the rest."""
    revised = []
    for index in range(history.start, last):
        edit = history.edits.get(index, Edit())
        if index in found.turns or edit.drop:
            continue
        if aligner.digest(index) not in found.scanned:
            revised.append(index)
        elif verdict := found.scanned[aligner.digest(index)]:
            history.edits[index] = structs.replace(verdict, quote=edit.quote)
    return revised


def _reject(history: History, index: int, unknown: Edit, why: str, last_reply: int = -1) -> None:
    history.edits[index] = unknown
    role = history.messages[index].role
    if len(history.problems) < 10 or (role == "assistant" and index == last_reply):
        count = sum(message.role == role for message in history.messages[: index + 1])
        history.problems.append(f"{role} message {count} {why}")
