"""A conversation as a reviewer reads it: the audit log's events, beside the text they are about."""

from collections.abc import Iterator, Sequence

from msgspec import Struct

from turnseal import audit
from turnseal.gate.policy import TEXT
from turnseal.history import turns
from turnseal.messages import Edit, Message, ToolCall
from turnseal.parsing import Json
from turnseal.store import Owner, Transaction

_EVENTS = 200  # on one page, which also ends once it has this much text:
_CHARS = 200_000
_TEXTS = 50
_LATEST = 2**62


class Said(Struct, frozen=True):
    origin: str  # user, reply, system, document, or a tool's name
    text: str
    withheld: bool = False
    removed: tuple[str, ...] = ()  # passages that the model wasn't shown


class Step(Struct):
    """One event. If it is a turn, with what was said in it."""

    event: audit.Event
    said: list[Said] = []
    calls: list[Json] = []  # decisions, each with its `arguments` where they are on record
    branched_from: int | None = None


class Timeline(Struct):
    steps: list[Step]  # oldest first
    before: int | None  # for the page of earlier steps, if there may be one
    origins: list[Said]  # the latest texts that the gate traces arguments to


def read(tx: Transaction, owner: Owner, id: str, before: int | None) -> Timeline:
    events = audit.of_conversation(tx, id, _EVENTS, before or _LATEST)
    steps, size, full = list[Step](), 0, len(events) == _EVENTS
    in_turn: dict[str, Json] = {}
    while events and (size < _CHARS or events[-1].subject in in_turn):
        event = events.pop()
        before = event.seq
        if event.kind in ("call", "withheld") and event.subject in in_turn:  # its turn shows it
            in_turn.pop(event.subject)["arguments"] = event.detail.get("arguments")
            continue
        if event.kind == "approval" and event.detail.get("state") == "pending":  # its call says so
            continue
        steps.append(step := _step(tx, owner, event))
        if "number" in event.detail:
            in_turn = {call["id"]: call for call in step.calls}
        size += sum(len(said.text) for said in step.said)
    return Timeline(steps[::-1], before if events or full else None, [*_origins(tx, owner, id)])


def messages(tx: Transaction, owner: Owner, id: str, head: int) -> list[Message]:
    """The current branch, text only. Where the guard saw no model calls, the user's words."""
    bodies = [turn.body(tx, owner) for turn in turns.lineage(tx, id, head)][::-1]
    sql = "SELECT body FROM origin_texts WHERE conversation = ? AND origin = 'user' ORDER BY number"
    if not bodies:
        return [Message("user", owner.decrypt(body, str)) for (body,) in tx.all(sql, id)]
    return [
        Message(
            m.role, m.text, tuple(ToolCall(c.id, c.name, c.arguments) for c in m.calls), m.call_id
        )
        for body in bodies
        for m in (*body.inputs, body.reply)
        if m
    ]


def _step(tx: Transaction, owner: Owner, event: audit.Event) -> Step:
    detail = event.detail
    if event.kind in ("call", "withheld"):
        return Step(event, calls=[detail["call"] | {"arguments": detail.get("arguments")}])
    step = Step(event, calls=[dict(call) for call in detail.get("calls", ())])
    number = detail.get("number", 0)
    for turn in _turn(tx, event.conversation, number):
        body, marks = turn.body(tx, owner), turn.marks
        asked = (t.body(tx, owner).reply for t in _turn(tx, event.conversation, turn.parent))
        tools = _tools(next(asked, None)) if any(m.role == "tool" for m in body.inputs) else {}
        for message, digest in zip(body.inputs, marks.inputs, strict=False):
            origin = tools.get(message.call_id, message.role)
            step.said.append(_said(origin, message, marks.scanned[digest] or Edit()))
        if body.reply and body.reply.text:
            step.said.append(Said("reply", body.reply.text))
        step.branched_from = turn.parent if turn.parent != number - 1 else None
    return step


def _turn(tx: Transaction, conversation: str, number: int) -> Sequence[turns.Turn]:
    sql = f"SELECT {turns.COLUMNS} FROM turns t WHERE conversation = ? AND number = ?"
    return list(map(turns.Turn.from_row, tx.all(sql, conversation, number)))


def _tools(reply: Message | None) -> dict[str, str]:
    return {call.id: f"tool {call.name}" for call in reply.calls} if reply else {}


def _said(origin: str, message: Message, edit: Edit) -> Said:
    removed = tuple(message.text[start:end] for start, end in edit.cuts)
    return Said(origin, message.text, edit.withhold, removed)


def _origins(tx: Transaction, owner: Owner, id: str) -> Iterator[Said]:
    sql = "SELECT origin, body FROM origin_texts WHERE conversation = ? ORDER BY number DESC"
    size = 0
    for origin, body in tx.all(f"{sql} LIMIT {_TEXTS}", id):
        name = f"tool {origin.removesuffix(TEXT)}" if origin.endswith(TEXT) else origin
        yield Said(name, text := owner.decrypt(body, str))
        if (size := size + len(text)) > _CHARS:
            return
