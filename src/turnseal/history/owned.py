"""The server keeps the transcript. The client sends only what is new."""

from turnseal import limits
from turnseal.errors import ForgedHistory, InvalidInput, NotFound, TooLarge
from turnseal.history import turns
from turnseal.history.turns import Body, History, Turn
from turnseal.messages import Edit, Message, canonical
from turnseal.store import Owner, Transaction, conversations
from turnseal.store.conversations import Conversation

_NO_RESULT = "[No result was returned for this call.]"

Branch = list[tuple[Turn, Body]]


def get(tx: Transaction, owner: Owner, id: str, *, retention: float) -> Conversation:
    conversation = conversations.get(tx, owner, id)
    if conversation.way != "owned":
        raise NotFound(f"{id} is a {conversation.way} conversation: send its history instead.")
    if turns.is_expired(conversation, tx.now, retention):
        raise turns.expired()
    return conversation


def transcript(tx: Transaction, owner: Owner, conversation: Conversation) -> list[Message]:
    branch = _branch(tx, owner, conversation, after=0)
    return [message for _, body in branch for message in (*body.inputs, body.reply) if message]


def extend(
    tx: Transaction,
    owner: Owner,
    conversation: Conversation,
    new: list[Message],
    *,
    replace: bool,
    retry: bool,
    summarised: int,
) -> History:
    """The stored history, from after the turn `summarised`, with `new` after it.

    `replace` goes back to before the last user turn, and with nothing new, asks it again.
    `retry` goes back one turn if that turn was this very request.
    """
    branch = _branch(tx, owner, conversation, after=max(conversation.floor - 1, summarised))
    root = branch[0][0].parent if branch else 0  # where to hang a turn that replaces them all
    if replace:
        last = _rewind(branch)
        new = new or last
    elif retry and branch and branch[-1][1].inputs == [*map(canonical.unmarked, new)]:
        branch.pop()
    history, pending = _history(conversation, branch)
    history.parent = history.parent or root
    _check_new(new, pending)
    history.fresh = _add(history, pending, new, [None] * len(new))
    if sum(len(message.text) for message in history.messages) > limits.TEXT_CHARS:
        raise TooLarge(f"The conversation is past {limits.TEXT_CHARS:,} characters. Start anew.")
    return history


def stored(tx: Transaction, owner: Owner, conversation: Conversation, summarised: int) -> History:
    after = max(conversation.floor, summarised)
    return _history(conversation, _branch(tx, owner, conversation, after=after))[0]


def _history(conversation: Conversation, branch: Branch) -> tuple[History, list[str]]:
    """What the model may read of a branch, and the calls that still have no result."""
    history = History(conversation, [], branch[-1][0].number if branch else 0)
    pending: list[str] = []
    for turn, body in branch:
        if turn.number > conversation.floor and body.reply:
            marks = turn.marks
            added = _add(history, pending, body.inputs, [marks.scanned[d] for d in marks.inputs])
            if all(message.role == "user" for message in body.inputs):
                history.openings.append((turn.number, added.start))
            history.messages += [] if canonical.is_empty(body.reply) else [body.reply]
            pending = [call.id for call in body.reply.calls]
    return history, pending


def _branch(tx: Transaction, owner: Owner, conversation: Conversation, *, after: int) -> Branch:
    branch = []
    for turn in turns.lineage(tx, conversation.id, conversation.head):
        if turn.number <= after:
            break
        branch.append((turn, turn.body(tx, owner)))
    return branch[::-1]


def _rewind(branch: Branch) -> list[Message]:
    """Remove turns back to the last one that the user spoke in, and return its messages."""
    while branch:
        inputs = branch.pop()[1].inputs
        if any(message.role == "user" for message in inputs):
            return inputs
    raise InvalidInput("There is no user message to replace.")


def _check_new(new: list[Message], pending: list[str]) -> None:
    results = [message.call_id for message in new if message.role == "tool"]
    if any(message.role == "assistant" for message in new):
        raise ForgedHistory("An owned conversation takes only the new message, not its history.")
    if len(results) != len(set(results) & set(pending)):
        raise ForgedHistory("A tool message answers no pending tool call.")
    if not new or len(new) - len(results) > 1:
        raise InvalidInput("Send one user message, or the results of the pending tool calls.")


def _add(
    history: History, pending: list[str], inputs: list[Message], edits: list[Edit | None]
) -> range:
    """Append a turn's inputs, and return their indexes."""
    answered = {message.call_id for message in inputs}
    # Providers refuse a history in which a call has no result.
    history.messages += [
        Message("tool", _NO_RESULT, call_id=id) for id in pending if id not in answered
    ]
    indexes = range(len(history.messages), len(history.messages) + len(inputs))
    history.messages += inputs
    history.edits |= {index: edit for index, edit in zip(indexes, edits, strict=True) if edit}
    return indexes
