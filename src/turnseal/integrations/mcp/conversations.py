"""Which conversation a request belongs to. MCP has none, and a reconnect must not start one."""

from dataclasses import dataclass

from turnseal.gate import approvals
from turnseal.guard.core import Core
from turnseal.guard.state import Visit
from turnseal.history import chats, turns
from turnseal.identity import Caller
from turnseal.identity.principal import check_name
from turnseal.store import Owner, Transaction, conversations
from turnseal.store.conversations import Conversation

_DIGITS = 8


@dataclass(frozen=True)
class Sender:
    caller: Caller
    label: str | None = None  # a conversation's id, or the client's own id for its chat

    def __post_init__(self) -> None:
        if self.label is not None:
            check_name("conversation", self.label)

    @property
    def key(self) -> tuple[str, str, str | None]:
        return self.caller.principal.tenant, self.caller.principal.name, self.label


def resolve(core: Core, sender: Sender) -> str:
    if sender.label and sender.label.startswith("conv_"):
        return sender.label
    with core.store.transaction() as tx:
        owner = sender.caller.principal.owner(tx)
        if chat := chats.current(tx, owner, sender.label or "", core.config.history.retention):
            return chat.id  # which the gateway shares, if it is given the same name
        # The ids of one principal and label are numbered, so every process finds the latest.
        stem = f"conv_{owner.digest(b'mcp', (sender.label or '').encode()).hex()[:20]}"
        tx.lock(stem)
        row = tx.one(
            "SELECT id FROM conversations WHERE id BETWEEN ? AND ? ORDER BY id DESC LIMIT 1",
            *(stem + "0" * _DIGITS, stem + "9" * _DIGITS),
        )
        if row and _goes_on(core, tx, owner, conversations.get(tx, owner, row[0]), sender):
            return str(row[0])
        id = f"{stem}{int(row[0][-_DIGITS:]) + 1 if row else 0:0{_DIGITS}}"
        Visit.begin(tx, owner, Conversation(id, "owned", tx.now)).save()
        return id


def _goes_on(core: Core, tx: Transaction, owner: Owner, last: Conversation, sender: Sender) -> bool:
    if turns.is_expired(last, tx.now, core.config.history.retention):
        return False
    if sender.label or last.updated_at >= tx.now - core.config.mcp.idle:
        return True
    # An approval holds only in its own conversation.
    where = "principal = ? AND conversation = ? AND state IN ('pending', 'approved')"
    cases = approvals.MACHINE.select(tx, where, owner.principal, last.id)
    return any(case.state in approvals.MACHINE.lapses for case in cases)
