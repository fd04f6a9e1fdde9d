"""Calls that wait for a person, and cases. Each is for exact arguments, and is used once."""

from typing import Literal

import msgspec

from turnseal import limits
from turnseal.cases import Case, Machine
from turnseal.gate.decision import Approver
from turnseal.gate.policy import ApprovalSettings
from turnseal.gate.trail import Place
from turnseal.parsing import Json
from turnseal.store import Owner, Transaction, tenants

Verdict = Literal["approved", "rejected", "skipped"]
_ABANDONED = 7 * 86400  # a case that nobody has submitted by then is no longer brought up
_FOLLOWED = 20  # approvals whose outcome one conversation waits to hear


class Request(msgspec.Struct, frozen=True, kw_only=True):
    """What the gate saw. Nothing in it is the model's account of the call."""

    tool: str
    arguments: Json
    origins: dict[str, dict[str, list[str]]]
    rule: str
    reason: str
    approver: Approver
    user: str
    roles: list[str]
    connection: str | None
    environment: str | None
    evidence: tuple[str, ...] = ()  # a case's claims


class Approval(Request, frozen=True, kw_only=True):
    id: str
    status: str
    tenant: str
    conversation: str
    created_at: float
    expires_at: float | None


MACHINE = Machine(
    kind="approval",
    body=Request,
    start="pending",
    moves={
        "pending": {"approved", "rejected", "skipped", "timed_out"},
        "approved": {"executed", "expired"},
    },
    lapses={"pending": "timed_out", "approved": "expired"},
)
CASES = Machine(
    kind="case",
    body=Request,
    start="draft",
    moves={
        "draft": {"evidence_collected"},
        "evidence_collected": {"review_required", "approved"},
        "review_required": {"approved", "rejected"},
        "approved": {"executed", "expired"},
    },
    lapses={"approved": "expired"},
)


def view(case: Case[Request]) -> Approval:
    return Approval(
        **msgspec.structs.asdict(case.body),
        id=case.id,
        status=case.state,
        tenant=case.owner.tenant,
        conversation=case.conversation,
        created_at=case.created_at,
        expires_at=case.expires_at,
    )


def digest_of(owner: Owner, conversation: str, call: bytes) -> bytes:
    """An approval is for one call's digest, in one conversation."""
    return owner.digest(b"approval", call + conversation.encode())


def open_for(tx: Transaction, digest: bytes) -> Case[Request] | None:
    """The approval, given or awaited, of exactly this call in this conversation."""
    cases = MACHINE.select(tx, "digest = ? AND state IN ('approved', 'pending')", digest)
    live = [case for case in cases if case.state in MACHINE.lapses]
    return min(live, key=lambda case: case.state != "approved", default=None)


def cases_of(tx: Transaction, owner: Owner, conversation: str) -> list[Case[Request]]:
    """A principal's cases that are under way, and all of one conversation's."""
    where = (
        "principal = ? AND (conversation = ? OR state IN ('review_required', 'approved')"
        " OR (state IN ('draft', 'evidence_collected') AND created_at > ?)) ORDER BY id"
    )
    return CASES.select(tx, where, owner.principal, conversation, tx.now - _ABANDONED)


def has_room(place: Place) -> bool:
    rows = place.tx.all(
        "SELECT COUNT(*) FROM cases WHERE kind = 'approval' AND state = 'pending'"
        " AND principal = ? AND expires_at > ?",
        place.owner.principal,
        place.tx.now,
    )
    return bool(rows[0][0] < limits.PENDING_APPROVALS)


def request(place: Place, body: Request, digest: bytes, settings: ApprovalSettings) -> str:
    case = MACHINE.open(
        place.tx,
        place.owner,
        body,
        conversation=place.conversation.id,
        digest=digest,
        lifetime=settings.timeout,
    )
    place.trail.approvals = [*place.trail.approvals, case.id][-_FOLLOWED:]
    return case.id


def settle(
    tx: Transaction, case: Case[Request], verdict: Verdict, settings: ApprovalSettings, *, by: str
) -> Approval:
    lifetime = settings.valid_for if verdict == "approved" else None
    return view(MACHINE.move(tx, case, verdict, lifetime=lifetime, by=by))


def any_due(tx: Transaction) -> bool:
    where, values = tenants.among([tenants.EVERY_TENANT])
    sql = f"SELECT 1 FROM cases WHERE expires_at <= ? AND {where} LIMIT 1"
    return tx.one(sql, tx.now, *values) is not None
