"""Calls that were released: so that each is charged once, and answered once."""

from turnseal.errors import NotFound
from turnseal.gate.proposal import Proposal
from turnseal.gate.trail import Place
from turnseal.messages import canonical
from turnseal.parsing import Json
from turnseal.store import Owner

CLAIM_SECONDS = 600


def digest_of(owner: Owner, call: Proposal, args: Json) -> bytes:
    return owner.digest(b"call", canonical.value([call.tool, call.environment, args]))


def id_in_turn(owner: Owner, conversation: str, turn: int, wire_id: str) -> str:
    """Models reuse their own ids, so the gate's covers the turn that made the call."""
    name = f"{conversation} {turn} {wire_id}".encode(errors="replace")
    return f"call_{owner.digest(b'call id', name).hex()}"


def record(
    place: Place,
    id: str,
    tool: str,
    digest: bytes,
    *,
    idempotency: bytes | None,
    claimed: bool,
    vouches: bool,
) -> None:
    owner = place.owner
    place.conversation.calls += 1
    place.tx.run(
        "INSERT INTO calls (id, tenant, principal, conversation, tool, created_at, digest,"
        " idempotency, claimed, vouches) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
        *(id, owner.tenant, owner.principal, place.conversation.id, tool, place.tx.now, digest),
        *(idempotency, int(claimed), int(vouches)),
    )


def unclaimed(place: Place, digests: tuple[bytes, bytes]) -> str | None:
    """The same call, released a moment ago by an outer layer and not yet run by an inner one."""
    row = place.tx.one(
        "SELECT id FROM calls WHERE conversation = ? AND digest IN (?, ?) AND claimed = 0"
        " AND created_at > ? LIMIT 1",
        *(place.conversation.id, *digests, place.tx.now - CLAIM_SECONDS),
    )
    return str(row[0]) if row else None


def claim(place: Place, id: str, idempotency: bytes | None = None) -> None:
    sql = "UPDATE calls SET claimed = 1, idempotency = COALESCE(?, idempotency) WHERE id = ?"
    place.tx.run(sql, idempotency, id)


def repeated(place: Place, idempotency: bytes) -> bytes | None:
    """The digest of the call that was first released under this key."""
    row = place.tx.one("SELECT digest FROM calls WHERE idempotency = ? LIMIT 1", idempotency)
    return bytes(row[0]) if row else None


def answer(place: Place, id: str) -> tuple[str, bool]:
    """The tool that a result is from, and whether it may vouch. Only the first result may."""
    tool, vouches = _find(place, id)
    place.tx.run("UPDATE calls SET vouches = 0 WHERE id = ?", id)
    return tool, vouches


def void(place: Place, id: str) -> None:
    """The call didn't run, so nothing may run or repeat it for free."""
    _find(place, id)
    place.tx.run("UPDATE calls SET claimed = 1, idempotency = NULL WHERE id = ?", id)


def _find(place: Place, id: str) -> tuple[str, bool]:
    sql = "SELECT tool, vouches FROM calls WHERE id = ? AND conversation = ?"
    row = place.tx.one(sql, id, place.conversation.id) if id.isidentifier() else None
    if row is None:
        raise NotFound(f"No call {id[:60]!r} was released in this conversation.")
    return row[0], bool(row[1])
