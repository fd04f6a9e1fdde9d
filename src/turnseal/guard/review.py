"""Reviewing conversations: the queue, transcripts, and verdicts on the detectors' alarms."""

import itertools
from collections.abc import Iterator
from typing import get_args

import msgspec
from msgspec import Struct, structs

from turnseal import audit
from turnseal.audit.redaction import redact
from turnseal.errors import Conflict, InvalidInput, NotFound
from turnseal.gate.trail import Risk
from turnseal.guard import queue, timeline
from turnseal.guard.access import Access, reaches, refuse_own_request
from turnseal.guard.core import Core
from turnseal.guard.queue import Entry, Verdict
from turnseal.guard.state import Visit
from turnseal.guard.timeline import Said, Timeline
from turnseal.history import turns
from turnseal.identity.credentials import Credential
from turnseal.messages import chat
from turnseal.parsing import Json
from turnseal.settings import nearest
from turnseal.store import Owner, Transaction, conversations, tenants
from turnseal.store.conversations import Conversation
from turnseal.trajectory import Trajectory, account
from turnseal.trajectory.settings import AccountSettings, TrajectorySettings

_CLEARED = 100  # the latest turns whose messages a false alarm clears
_LABELS = {"false_alarm": "benign", "confirmed": "attack"}
_STATES = ("open", *get_args(Verdict))


class Queued(Struct, frozen=True):
    entry: Entry
    user: str


class Transcript(Struct, frozen=True, kw_only=True):
    id: str
    tenant: str
    user: str
    way: str
    expired: bool
    risk: float
    account: float
    entry: Entry | None
    labelled: bool
    timeline: Timeline


class Review:
    def __init__(self, core: Core, access: Access) -> None:
        self._core, self._acting = core, access.acting

    def queue(self, state: str = "open", *, after: str = "") -> list[Queued]:
        """A page, the most urgent first. For the next, pass the last conversation as `after`."""
        if state not in _STATES:
            raise InvalidInput(f"Unknown state; {nearest(state, _STATES)}")
        last = self.entry(after) if after else None
        with self._acting("viewer") as (tx, me):
            return [
                Queued(entry, tx.user_of(owner))
                for entry in queue.page(tx, me.tenants, state, last)
                if (owner := tx.owner_of(entry.tenant, entry.principal))
            ]

    def entry(self, id: str) -> Entry | None:
        with self._acting("viewer") as (tx, me):
            entry = queue.find(tx, id) if id.isidentifier() else None
        return entry if entry and reaches(me, entry.tenant) else None

    def transcript(self, id: str, *, before: int | None = None, exact: bool = False) -> Transcript:
        """Redacted, unless an admin asks for the `exact` text. Either way, the read is audited."""
        with self._acting("admin" if exact else "viewer") as (tx, me):
            owner, conversation = _find(tx, me, id)
            found = Transcript(
                id=id,
                tenant=owner.tenant,
                user=tx.user_of(owner),
                way=conversation.way,
                expired=turns.is_expired(conversation, tx.now, self._core.config.history.retention),
                risk=round(conversation.risk, 3),
                account=round(
                    account.read(tx, owner, self._core.config.trajectory.account).score, 3
                ),
                entry=queue.find(tx, id),
                labelled=bool(tx.one("SELECT 1 FROM labels WHERE conversation = ?", id)),
                timeline=timeline.read(tx, owner, id, before),
            )
            what = "exact transcript" if exact else "transcript"
            audit.record(tx, owner, "read", id, what=what, by=me.name)
        if not exact:  # slow on long texts, so not under the lock
            for texts in (found.timeline.origins, *(step.said for step in found.timeline.steps)):
                texts[:] = map(_redacted, texts)
        return found

    def false_alarm(self, id: str, *, seen: int | None = None) -> Entry:
        """Reopen the conversation, take its risk off the account, and label it benign.

        `seen` is the `seq` of the last event that the operator read.
        """
        return self._rule(id, "false_alarm", seen)

    def confirm(self, id: str, *, seen: int | None = None) -> Entry:
        """Label it an attack. After a false alarm, its risk comes back and its turns are hidden."""
        return self._rule(id, "confirmed", seen)

    def dismiss(self, id: str, *, seen: int | None = None) -> Entry:
        return self._rule(id, "dismissed", seen)

    def labels(self) -> Iterator[Json]:
        """Rows for `turnseal calibrate`."""
        with self._acting("admin") as (tx, me):
            for tenant in sorted(me.tenants):
                audit.record(tx, tx.owner(tenant), "read", "", what="labels", by=me.name)
        return self._labels()

    def _labels(self) -> Iterator[Json]:
        after = ""
        while True:
            with self._acting("admin") as (tx, me):
                theirs, values = tenants.among(me.tenants)
                rows = tx.all(
                    "SELECT conversation, tenant, principal, body FROM labels"
                    f" WHERE conversation > ? AND {theirs} ORDER BY conversation LIMIT 20",
                    *(after, *values),
                )
                owned = [(tx.owner_of(*row[1:3]), row[3]) for row in rows]
            if not rows:
                return
            yield from (owner.decrypt(body, dict) for owner, body in owned if owner)
            after = rows[-1][0]

    def _rule(self, id: str, verdict: Verdict, seen: int | None) -> Entry:
        with self._acting("approver") as (tx, me):
            owner, conversation = _find(tx, me, id)
            refuse_own_request(me, tx.user_of(owner))
            seen = _last_change(tx, id) if seen is None else seen
            said = timeline.messages(tx, owner, id, conversation.head) if verdict in _LABELS else []
        copy = redact(msgspec.to_builtins(list(map(chat.encode_message, said))))
        with self._acting("approver") as (tx, me):
            tx.lock(id)
            tx.lock_tenant(owner.tenant)
            owner, conversation = _find(tx, me, id)  # under the lock, which an erasure holds too
            if _last_change(tx, id) > seen:
                raise Conflict(
                    "This conversation was flagged or ruled on meanwhile. Read it again."
                )
            entry = queue.find(tx, id) or Entry(id, owner.tenant, owner.principal)
            entry.state = verdict
            queue.save(tx, entry)
            _label(tx, owner, id, _LABELS.get(verdict), copy)
            corrected, settings = {}, self._core.config.trajectory
            if verdict == "false_alarm":
                _reopen(tx, owner, conversation)
                corrected = _correct(tx, owner, settings.account)
            elif verdict == "confirmed":
                _reinstate(tx, owner, conversation, entry.risk, settings)
            detail = {"state": verdict, "by": me.name, "conversation": id}
            audit.record(tx, owner, "review", id, **detail, **corrected)
        return entry


def _find(tx: Transaction, me: Credential, id: str) -> tuple[Owner, Conversation]:
    sql = "SELECT tenant, principal FROM conversations WHERE id = ?"
    row = tx.one(sql, id) if id.isidentifier() else None
    if row and reaches(me, row[0]) and (owner := tx.owner_of(*row)):
        return owner, conversations.get(tx, owner, id)
    raise NotFound(f"There is no conversation {id[:60]!r}. Titles and summaries are not kept.")


def _redacted(said: Said) -> Said:
    return structs.replace(said, text=redact(said.text), removed=tuple(map(redact, said.removed)))


def _last_change(tx: Transaction, id: str) -> int:
    row = tx.one(
        "SELECT seq FROM audit_events WHERE conversation = ? AND kind != 'received'"
        " AND kind IN ('flagged', 'withheld', 'review') ORDER BY seq DESC LIMIT 1",
        id,
    )
    return int(row[0]) if row else 0


def _label(tx: Transaction, owner: Owner, id: str, label: str | None, messages: object) -> None:
    tx.run("DELETE FROM labels WHERE conversation = ?", id)
    if label and messages:
        tx.run(
            "INSERT INTO labels (tenant, principal, conversation, updated_at, body)"
            " VALUES (?, ?, ?, ?, ?)",
            *(owner.tenant, owner.principal, id, tx.now),
            owner.encrypt({"id": id, "label": label, "messages": messages}),
        )


def _reopen(tx: Transaction, owner: Owner, conversation: Conversation) -> None:
    """Undo what the detectors did. Scope, origins, budgets and approvals stay as they are."""
    if conversation.state is None:
        return  # expired
    visit = Visit.begin(tx, owner, conversation)
    state, latest = visit.state, turns.lineage(tx, conversation.id, conversation.head)
    state.cleared = {d for turn in itertools.islice(latest, _CLEARED) for d in turn.marks.inputs}
    state.reopened = True
    state.trajectory, state.scored, state.flags = Trajectory(), {}, {}
    state.trail.risk, state.trail.denied = Risk(), False
    conversation.floor = 0
    visit.save()


def _reinstate(
    tx: Transaction,
    owner: Owner,
    conversation: Conversation,
    risk: float,
    settings: TrajectorySettings,
) -> None:
    visit = Visit.begin(tx, owner, conversation)
    state, was = visit.state, account.read(tx, owner, settings.account)
    if not state.reopened:
        return
    score = max(state.trajectory.score, risk)
    state.reopened, state.cleared = False, set()
    state.trajectory = structs.replace(state.trajectory, score=score)
    state.trail.risk = Risk(settings.raised(score), score)
    conversation.floor = conversation.turns  # the blocked messages were let back in
    visit.save()
    account.write(tx, owner, account.Account(max(was.score, score), was.claimed, conversation.id))


def _correct(tx: Transaction, owner: Owner, settings: AccountSettings) -> dict[str, float]:
    """Leave the account only the risk that the user's other flagged conversations explain."""
    was = account.read(tx, owner, settings)
    others = [
        account.faded(entry.risk, tx.now - entry.updated_at, settings)
        for entry in queue.of_principal(tx, owner.principal)
        if entry.state != "false_alarm"
    ]
    score = min(was.score, max(others, default=0.0))
    account.write(tx, owner, account.Account(score, was.claimed and score > 0))
    return {"account_was": round(was.score, 3), "account": round(score, 3)}
