"""A front end's own id for a chat. It ties ledger state together, and verifies nothing."""

from turnseal.history import turns
from turnseal.store import Owner, Transaction, conversations
from turnseal.store.conversations import Conversation


def current(tx: Transaction, owner: Owner, chat: str, retention: float) -> Conversation | None:
    """The chat's conversation. Its id is keyed by the principal, so nobody else can reach it."""
    if not chat:
        return None
    id = f"conv_{owner.digest(b'chat', chat.encode()).hex()}"
    tx.lock(id)
    conversation = conversations.find(tx, owner, id)
    if conversation is None:
        # Saved now, with an empty state, so that two first requests take turns like any others.
        conversation = Conversation(id, "ledger", tx.now, state=owner.encrypt({}))
        conversations.save(tx, owner, conversation)
    return None if turns.is_expired(conversation, tx.now, retention) else conversation
