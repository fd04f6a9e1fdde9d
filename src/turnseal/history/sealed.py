"""The client keeps the transcript and a seal. The store keeps digests and state, and no text."""

import hmac

import msgspec

from turnseal.errors import ForgedHistory
from turnseal.history import turns, verified
from turnseal.history.alignment import Aligner, Alignment
from turnseal.history.turns import History, Turn
from turnseal.messages import Edit, Message
from turnseal.store import Owner, Transaction, conversations
from turnseal.store.conversations import Conversation
from turnseal.store.keys import Key

_VERSION = "s1"
_UNKNOWN = Edit(drop=True)


def seal(tx: Transaction, owner: Owner, conversation: str, number: int) -> str:
    """An HMAC over the principal and a turn, whose digests fix the history up to it."""
    return _sign(tx.store.keys.current("seal"), owner, conversation, str(number))


def verify(
    tx: Transaction, owner: Owner, messages: list[Message], seal: str, *, retention: float
) -> History:
    """Check a history against its seal, listing what is wrong. An empty seal starts afresh."""
    aligner = Aligner(tx, owner, "sealed", messages, named=True)
    conversation, turn = Conversation.new("sealed", tx.now), None
    if seal:
        conversation, turn = _open(tx, owner, seal, retention)
    if not (turn and aligner.replies):
        return verified.rebuilt(aligner, Alignment(conversation), _UNKNOWN)
    reply = aligner.replies[-1]
    if (turn.request, turn.reply) == (
        aligner.digests.request(messages[:reply]),
        aligner.digest(reply),
    ):
        return verified.resumed(aligner, conversation, turn, _UNKNOWN)
    found = aligner.align(conversation, turn, reply) or Alignment(conversation)
    history = verified.rebuilt(aligner, found, _UNKNOWN)
    if not history.problems and not _only_lacks_its_start(aligner, found):
        history.problems.append("an earlier message was changed, added or removed")
    return history


def mismatch(problem: str) -> ForgedHistory:
    return ForgedHistory(
        f"The history doesn't match its seal: {problem}. Send it unchanged, with the seal "
        "that came with its last reply."
    )


def _only_lacks_its_start(aligner: Aligner, found: Alignment) -> bool:
    first, *later = aligner.replies
    sent, recorded = aligner.inputs(first), found.turns[first].marks.inputs
    return sent == recorded[len(recorded) - len(sent) :] and all(
        found.turns[reply].parent == found.turns[before].number
        and aligner.asked(reply) == found.turns[reply].asked
        for before, reply in zip(aligner.replies, later, strict=False)
    )


def _open(
    tx: Transaction, owner: Owner, seal: str, retention: float
) -> tuple[Conversation, Turn | None]:
    fields = seal.split(".")
    key = tx.store.keys.find("seal", fields[1]) if len(fields) == 5 and seal.isascii() else None
    if key is None or not hmac.compare_digest(seal, _sign(key, owner, fields[2], fields[3])):
        raise ForgedHistory("The seal was not issued to this user, or its key was retired.")
    conversation = conversations.find(tx, owner, fields[2])
    if conversation is None or turns.is_expired(conversation, tx.now, retention):
        raise turns.expired()
    return conversation, next(turns.lineage(tx, conversation.id, int(fields[3])), None)


def _sign(key: Key, owner: Owner, conversation: str, number: str) -> str:
    signed = f"{_VERSION}.{key.id}.{conversation}.{number}"
    covered = msgspec.json.encode((signed, owner.tenant, owner.principal))
    return f"{signed}.{hmac.digest(key.secret, covered, 'sha256').hex()}"
