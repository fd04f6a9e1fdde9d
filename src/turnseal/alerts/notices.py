"""Which audit events are told to the outside, and what is said of each.

Every field is picked by name, so that nothing added to an event later can leak through.
"""

from typing import Literal, get_args

from msgspec import Struct

from turnseal import audit
from turnseal.alerts.settings import EVENTS
from turnseal.gate import approvals
from turnseal.store import Transaction, new_id

# An attacker may be able to cause what is in any lane but the first. Each lane has its own
# queue and pace, so a flood in one holds up nothing in another.
Lane = Literal[
    "urgent",
    "wide kill",
    "kill",
    "approval",
    "case",
    "quarantine",
    "conversation",
    "alert",
    "system",
]
LANES: tuple[Lane, ...] = get_args(Lane)
CONTROLS = ("freeze", "kill", "grant")
KINDS = frozenset((*CONTROLS, "approval", "case", "incident", "flagged", "alert"))
_QUARANTINE = {"contained": "quarantine.on", "released": "quarantine.lifted"}
_PASSED_ON = ("conversation", "tool", "by", "reason", "source", "held")
_LOOK_BACK = 20  # events, for a conversation's previous turn


class Notice(Struct, frozen=True):
    id: str
    event: str
    at: float
    tenant: str
    subject: str
    fields: dict[str, str | int | bool]


def event_name(event: audit.Event) -> str | None:
    kind, detail = event.kind, event.detail
    if kind == "flagged":
        ended = "ms" in detail and detail["level"] == "end_and_reset"
        return "conversation.ended" if ended else None
    if kind == "incident":
        return _QUARANTINE.get(detail.get("state", ""))
    name = kind if kind == "alert" else f"{kind}.{detail.get('state')}"
    return name if name in EVENTS else None


def lane_of(event: audit.Event, name: str) -> Lane:
    if event.kind == "kill" and event.detail.get("by") == "policy":
        return "kill" if event.principal else "wide kill"
    if event.kind in CONTROLS or event.detail.get("source") == "doctor":
        return "urgent"
    if event.kind == "alert" and not event.principal:
        return "system"
    return next(lane for lane in LANES if name.startswith(lane))


def describe(tx: Transaction, event: audit.Event, name: str) -> Notice | None:
    """None if it turns out to be nobody's business."""
    fields = {key: event.detail[key] for key in _PASSED_ON if event.detail.get(key)}
    subject = event.subject
    machine = {"approval": approvals.MACHINE, "case": approvals.CASES}.get(event.kind)
    if case := machine and machine.get(tx, subject):
        if name == "approval.pending" and case.body.approver == "user":
            return None
        # The rule, and not its reason, which may quote an argument.
        fields |= {"tool": case.body.tool, "rule": case.body.rule, "user": case.body.user}
    if name == "conversation.ended":
        if _had_ended(tx, event):
            return None
        subject, fields["enforced"] = event.conversation, event.detail["enforced"]
    return Notice(new_id("msg"), name, event.at, event.tenant, subject, fields)


def _had_ended(tx: Transaction, event: audit.Event) -> bool:
    earlier = audit.of_conversation(tx, event.conversation, _LOOK_BACK, event.seq)
    return [e.detail["level"] for e in earlier if "ms" in e.detail][-1:] == ["end_and_reset"]
