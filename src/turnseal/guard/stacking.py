"""A call that the gateway released, arriving at the adapter that will run it.

A framework doesn't pass on the gateway's conversation, so the release is recognised by its
principal, tool, arguments and the model's id for the call. The adapter's session still judges the
call, because to the gateway a sub-agent is a new conversation and its task is a user's message.
Only what the gateway already collected is waived: the shared budgets' charge, and an approval.
"""

from dataclasses import dataclass, replace
from typing import Any

from turnseal import audit
from turnseal.cases import Case, Machine
from turnseal.gate import approvals, arguments, budgets, calls
from turnseal.gate.approvals import Request
from turnseal.gate.expression import RuleError
from turnseal.gate.policy import Policy, Rule
from turnseal.gate.proposal import Proposal
from turnseal.gate.trail import Place
from turnseal.messages import canonical
from turnseal.parsing import Json
from turnseal.store import Transaction

_TURNS = 64  # how far back from its conversation's end a released call is looked for


@dataclass(frozen=True)
class Release:
    id: str
    call: Proposal  # what is left to judge and charge
    approval: Case[Request] | None

    def claim(self, place: Place) -> None:
        calls.claim(place, self.id)


class _Collected(Machine[Request]):
    """An approval that the gateway used up for this very call. Its record is already final."""

    def move(self, tx: Transaction, case: Case[Request], to: str, **_: Any) -> Case[Request]:
        return case


_COLLECTED = _Collected("approval", Request, "approved", {}, {})


def find(place: Place, policy: Policy, call: Proposal, wire_id: str, wrote: str) -> Release | None:
    """`wrote` is the arguments as the model wrote them, before a framework converted them."""
    try:
        written = arguments.parse(wrote) if wrote else call.given
    except ValueError:
        return None
    if call.rule is None or call.fault:
        return None
    digest = calls.digest_of(place.owner, call, written)
    patience = calls.CLAIM_SECONDS + policy.approvals.timeout + policy.approvals.valid_for
    found = _unclaimed(place, digest, wire_id, place.tx.now - patience)
    if found is None or not _costs_agree(call.rule, call, written):
        return None
    id, conversation, at = found
    own = latest_approval(place, call)
    waited = own is not None and own.state == "approved"
    if not waited and at <= place.tx.now - calls.CLAIM_SECONDS:
        return None
    rule = call.rule.model_copy(
        update={"budgets": [b for b in call.rule.budgets if b.per == "session"]}
    )
    carried = not waited and _within(written, call.args)
    approval = _used_for(place, id, conversation, digest) if carried else None
    return Release(id, replace(call, rule=rule), approval)


def latest_approval(place: Place, call: Proposal) -> Case[Request] | None:
    """The last approval that exactly this call asked for here, whatever became of it."""
    return _latest(place, place.conversation.id, calls.digest_of(place.owner, call, call.args))


def _unclaimed(
    place: Place, digest: bytes, wire_id: str, since: float
) -> tuple[str, str, float] | None:
    owner = place.owner
    place.tx.lock_tenant(owner.tenant)  # two sessions must not claim one release
    rows = place.tx.all(
        "SELECT k.id, c.id, c.turns, k.created_at FROM conversations c"
        " JOIN calls k ON k.conversation = c.id WHERE c.principal = ? AND c.id <> ?"
        " AND c.turns > 0 AND k.digest = ? AND k.claimed = 0 AND k.created_at > ?"
        f" ORDER BY k.created_at DESC LIMIT {_TURNS}",
        *(owner.principal, place.conversation.id, digest, since),
    )
    for id, conversation, last, at in rows:
        for number in range(last, max(last - _TURNS, 0), -1):
            if id == calls.id_in_turn(owner, conversation, number, wire_id):
                return id, conversation, at
    return None


def _used_for(place: Place, id: str, conversation: str, digest: bytes) -> Case[Request] | None:
    case = _latest(place, conversation, digest, "AND state = 'executed'")
    if case and any(event.detail.get("call") == id for event in audit.about(place.tx, case.id)):
        return replace(case, state="approved", machine=_COLLECTED)
    return None


def _latest(place: Place, conversation: str, call: bytes, more: str = "") -> Case[Request] | None:
    digest = approvals.digest_of(place.owner, conversation, call)
    where = f"digest = ? {more} ORDER BY created_at DESC LIMIT 1"
    return next(iter(approvals.MACHINE.select(place.tx, where, digest)), None)


def _costs_agree(rule: Rule, call: Proposal, written: Json) -> bool:
    def costs(args: Json) -> list[object]:
        variables = {"args": args, "facts": call.facts, "principal": {}}
        return [budgets.cost(budget, variables) for budget in rule.budgets]

    try:
        return written == call.args or costs(written) == costs(call.args)
    except RuleError:
        return False


def _within(written: Any, real: Any) -> bool:
    """Whether the tool gets what was approved, with nothing added but its defaults."""
    if isinstance(written, dict) and isinstance(real, dict):
        return all(name in real and _within(value, real[name]) for name, value in written.items())
    if isinstance(written, list) and isinstance(real, list):
        return len(written) == len(real) and all(map(_within, written, real))
    return canonical.value(written) == canonical.value(real)
