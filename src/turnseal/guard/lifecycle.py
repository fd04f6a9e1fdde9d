"""Export and erase all that is kept about one principal."""

from turnseal import audit
from turnseal.gate import approvals
from turnseal.guard.core import Core
from turnseal.history.turns import Body
from turnseal.identity import Principal
from turnseal.memory import Record
from turnseal.messages import chat
from turnseal.parsing import Json
from turnseal.store import Owner, Transaction

_BY_CONVERSATION = ("turns", "calls", "origin_texts", "origin_index")
_BY_PRINCIPAL = (
    *("conversations", "cases", "placeholders", "derived"),
    *("memories", "lineage", "holds", "reviews", "labels", "outbox"),
)


def export(core: Core, principal: Principal, *, by: str) -> Json:
    core.background.wait(principal)
    with core.store.transaction() as tx:
        owner = principal.owner(tx)
        audit.record(tx, owner, "export", "", by=by)
        sql = "SELECT body, live, held FROM memories WHERE principal = ? ORDER BY created_at"
        memory = [
            {"record": owner.decrypt(body, Record), "current": bool(live), "held": bool(held)}
            for body, live, held in tx.all(sql, owner.principal)
        ]
        requests = {
            f"{machine.kind}s": [
                approvals.view(case)
                for case in machine.select(tx, "principal = ? ORDER BY id", owner.principal)
            ]
            for machine in (approvals.MACHINE, approvals.CASES)
        }
        sql = "SELECT body FROM placeholders WHERE principal = ?"
        masked = [owner.decrypt(body, object) for (body,) in tx.all(sql, owner.principal)]
        sql = "SELECT conversation, updated_at, body FROM labels WHERE principal = ? ORDER BY 2"
        labels = [
            {"conversation": id, "at": at, "label": owner.decrypt(body, object)}
            for id, at, body in tx.all(sql, owner.principal)
        ]
        talk = [_conversation(tx, owner, id) for id in _conversations(tx, owner)]
    who = {"user": principal.id, "tenant": principal.tenant}
    return (
        who
        | {
            "memory": memory,
            "conversations": talk,
            "labels": labels,
            "masked": [v for v in masked if isinstance(v, str)],
        }
        | requests
    )


def erase(core: Core, principal: Principal, *, by: str) -> None:
    """Destroy the principal's key and rows. The audit chain still verifies.

    Budgets, role events, attributes' versions and controls hold no text and stay, so that being
    erased is no way to shed them.
    """
    core.background.wait(principal)
    with core.store.transaction(durable=True) as tx:
        tx.lock_principal(core.store.pseudonym(principal.tenant, principal.name), erasing=True)
        owner = principal.owner(tx)
        tx.lock_tenant(owner.tenant)
        delete(tx, owner.tenant, owner.principal)
        audit.record(tx, tx.owner(owner.tenant), "erasure", "", principal=owner.principal, by=by)
    core.store.scrub()


def delete(tx: Transaction, tenant: str, principal: str) -> None:
    theirs = "SELECT id FROM {} WHERE principal = ?".format
    for table in _BY_CONVERSATION:
        tx.run(f"DELETE FROM {table} WHERE conversation IN ({theirs('conversations')})", principal)
    tx.run(f"DELETE FROM memory_words WHERE record IN ({theirs('memories')})", principal)
    for table in _BY_PRINCIPAL:
        tx.run(f"DELETE FROM {table} WHERE principal = ?", principal)
    tx.run("DELETE FROM principals WHERE tenant = ? AND principal = ?", tenant, principal)


def _conversations(tx: Transaction, owner: Owner) -> list[str]:
    sql = "SELECT id FROM conversations WHERE principal = ? ORDER BY created_at"
    return [id for (id,) in tx.all(sql, owner.principal)]


def _conversation(tx: Transaction, owner: Owner, id: str) -> Json:
    turns = []
    for number, parent, at, blob in tx.all(
        "SELECT number, parent, created_at, body FROM turns WHERE conversation = ? ORDER BY number",
        id,
    ):
        body = owner.decrypt(blob, Body) if blob else Body()
        messages = [chat.encode_message(m) for m in (*body.inputs, body.reply) if m]
        turns.append({"number": number, "parent": parent, "at": at, "messages": messages})
    sql = "SELECT origin, body FROM origin_texts WHERE conversation = ? ORDER BY number"
    texts = [{"origin": origin, "text": owner.decrypt(b, str)} for origin, b in tx.all(sql, id)]
    return {"id": id, "turns": turns, "origins": texts}
