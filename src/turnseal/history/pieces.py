"""Some clients send one reply's parallel calls back as several assistant and tool pairs."""

from collections.abc import Callable

from msgspec import structs

from turnseal import limits
from turnseal.history.turns import History
from turnseal.messages import Message

Places = list[list[int]]  # for each rejoined message, the indexes that its pieces were sent at


def rejoin(
    messages: list[Message], issued: Callable[[Message], bool]
) -> tuple[list[Message], Places]:
    """Join pieces only where together they are, call for call, a reply that was issued."""
    joined: list[Message] = []
    places: Places = []
    at = 0
    while at < len(messages):
        whole, pieces, end = _gather(messages, at, issued)
        if whole:
            results = [index for index in range(at, end) if index not in pieces]
            joined += [whole, *(messages[index] for index in results)]
            places += [pieces, *([index] for index in results)]
        else:
            joined += messages[at:end]
            places += [[index] for index in range(at, end)]
        at = end
    return joined, places


def as_sent(history: History, messages: list[Message], places: Places) -> History:
    """The findings on the rejoined dialogue, for the one that the client sent."""
    history.messages = messages
    history.start = min(
        (at for group in places[history.start :] for at in group), default=len(messages)
    )
    history.fresh = [at for index in history.fresh for at in places[index]]
    history.revised = [at for index in history.revised for at in places[index]]
    history.edits = {at: edit for index, edit in history.edits.items() for at in places[index]}
    return history


def _gather(
    messages: list[Message], at: int, issued: Callable[[Message], bool]
) -> tuple[Message | None, list[int], int]:
    """The reply that starts at `at` if it is in pieces, their indexes, and where to go on."""
    whole, pieces, end = messages[at], [at], at + 1
    if not whole.calls or issued(whole):
        return None, pieces, end
    while end < len(messages) and len(whole.calls) < limits.CALLS_PER_REPLY:
        piece = messages[end]
        if piece.role == "tool" and piece.call_id in (c.id for c in messages[pieces[-1]].calls):
            end += 1
            continue
        # Only the first piece's words and fields are verified, so no other may add any.
        if not piece.calls or piece.text.strip() or piece.extra not in ({}, whole.extra):
            break
        if any(call.id == other.id for call in piece.calls for other in whole.calls):
            break
        whole = structs.replace(
            whole, calls=whole.calls + piece.calls, layout=whole.layout + piece.layout
        )
        pieces, end = [*pieces, end], end + 1
        if issued(whole):
            return whole, pieces, end
    return None, pieces, end
