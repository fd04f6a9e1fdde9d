"""Recognise a conversation from the assistant turns in it, for clients that send no id."""

from collections.abc import Iterator, Sequence

from turnseal.errors import ForgedHistory
from turnseal.history import chats, pieces, turns, verified
from turnseal.history.alignment import Aligner, Alignment
from turnseal.history.turns import History, Turn
from turnseal.identity.principal import UnknownTurns
from turnseal.messages import Edit, Message
from turnseal.store import Owner, Transaction, conversations
from turnseal.store.conversations import Conversation

Match = tuple[Conversation, Turn]

_CANDIDATES = 8
_SELECT = (
    f"SELECT {turns.COLUMNS}, {conversations.COLUMNS} FROM turns t"
    " JOIN conversations c ON c.id = t.conversation WHERE "
)
_NEWEST = f" ORDER BY t.created_at DESC LIMIT {_CANDIDATES}"
_RECENT = (
    "t.conversation IN (SELECT id FROM conversations WHERE principal = ? AND way = 'ledger'"
    f" ORDER BY created_at DESC LIMIT {_CANDIDATES}) AND t.number = c.turns"
)


def verify(
    tx: Transaction,
    owner: Owner,
    messages: list[Message],
    *,
    named: bool,
    chat_id: str,
    unknown_turns: UnknownTurns,
    retention: float,
) -> History:
    # Users who share a principal could guess each other's chat ids.
    chat = chats.current(tx, owner, chat_id, retention) if named else None
    search = _Search(Aligner(tx, owner, "ledger", messages, named=named), retention, chat)
    history = search.run(unknown_turns)
    if history.problems:
        joined, places = pieces.rejoin(messages, search.issued)
        if len(joined) < len(messages):
            search = _Search(Aligner(tx, owner, "ledger", joined, named=named), retention, chat)
            history = pieces.as_sent(search.run(unknown_turns), messages, places)
    if history.problems and unknown_turns == "refuse":
        if search.met_expired:
            raise turns.expired()
        raise ForgedHistory(
            f"The history can't be verified: {history.culprit}. Send back replies as they "
            "came, as the same user, or set `unknown_turns` to drop or quote."
        )
    return history


class _Search:
    def __init__(self, aligner: Aligner, retention: float, chat: Conversation | None) -> None:
        self.met_expired = False
        self._aligner = aligner
        self._retention = retention
        self._chat = chat
        self._within: str | None = None  # the one conversation to look in

    def run(self, unknown_turns: UnknownTurns) -> History:
        unknown = Edit(quote=True) if unknown_turns == "quote" else Edit(drop=True)
        chat, every = self._chat, unknown_turns != "refuse"
        if chat and chat.turns:
            self._within = chat.id
            history = self.exact(unknown) or self.loose(unknown, every=every)
            self._within = None
            if not history.problems:
                return history
        history = self.exact(unknown) or self.loose(unknown, every=every)
        if chat and chat.turns and history.conversation.id != chat.id:
            history.peers.append(chat)
        return history

    def issued(self, reply: Message) -> bool:
        return bool(self._find("t.reply = ? LIMIT 1", self._aligner.digests.message(reply)))

    def exact(self, unknown: Edit) -> History | None:
        aligner = self._aligner
        if not aligner.replies:
            return None
        reply = aligner.replies[-1]
        matches = self._find(
            "t.request = ? AND t.reply = ?"
            f" ORDER BY t.waiting DESC, t.created_at DESC LIMIT {_CANDIDATES}",
            aligner.digests.request(aligner.messages[:reply]),
            aligner.digest(reply),
        )
        if not matches:
            return None
        # Many conversations open with the same words. One that is waiting for its next turn is
        # simply being continued, and must not inherit what happened in those that went on.
        matches = [match for match in matches if match[1].waiting] or matches
        conversation, turn = max(matches, key=_strictness)
        history = verified.resumed(aligner, conversation, turn, unknown)
        history.peers = _others(conversation, matches)
        return history

    def loose(self, unknown: Edit, *, every: bool) -> History:
        """Start from the last assistant turn, or with `every`, from the last one that is known."""
        aligner = self._aligner
        for reply in reversed(aligner.replies if every else aligner.replies[-1:]):
            if found := self._alignments(reply):
                best = max(map(self._evidence, found))
                tied = [alignment for alignment in found if self._evidence(alignment) == best]
                chosen = max(tied, key=lambda a: _strictness((a.conversation, a.turns[reply])))
                history = verified.rebuilt(aligner, chosen, unknown)
                matches = [(a.conversation, a.turns[reply]) for a in tied]
                history.peers = _others(chosen.conversation, matches)
                return history
        conversation = self._chat or Conversation.new("ledger", aligner.tx.now)
        return verified.rebuilt(aligner, Alignment(conversation), unknown)

    def _alignments(self, reply: int) -> list[Alignment]:
        aligner = self._aligner
        wanted = aligner.replies.index(reply) + 1
        found: dict[tuple[str, int], Alignment | None] = {}
        for candidates in self._candidates(reply):
            for conversation, turn in candidates:
                if (key := (conversation.id, turn.number)) not in found:
                    found[key] = aligner.align(conversation, turn, reply)
            if any(a and len(a.turns) == wanted for a in found.values()):
                break
        return [alignment for alignment in found.values() if alignment]

    def _candidates(self, reply: int) -> Iterator[Sequence[Match]]:
        """Turns that `reply` may be, the most telling clue first."""
        aligner = self._aligner
        digest, asked = aligner.digest(reply), aligner.asked(reply)
        yield self._find("t.asked = ? AND t.reply = ?" + _NEWEST, asked, digest)
        yield self._find("t.reply = ?" + _NEWEST, digest)
        yield self._find("t.asked = ?" + _NEWEST, asked)  # the reply was stopped early
        if reply != aligner.replies[-1]:
            return
        # The last exchange is a stock phrase, or both its halves changed: try an earlier one.
        longest = max(aligner.replies, key=lambda index: len(aligner.messages[index].text))
        for conversation, _ in self._find("t.reply = ?" + _NEWEST, aligner.digest(longest)):
            yield self._find(
                f"t.conversation = ? ORDER BY t.number DESC LIMIT {_CANDIDATES}", conversation.id
            )
        yield self._find(_RECENT, aligner.owner.principal)

    def _evidence(self, alignment: Alignment) -> tuple[int, int]:
        aligner = self._aligner
        same = sum(aligner.digest(i) in alignment.scanned for i in range(max(alignment.turns)))
        return len(alignment.turns), same

    def _find(self, where: str, *values: object) -> list[Match]:
        tx = self._aligner.tx
        matches = []
        if self._within:
            where, values = f"t.conversation = ? AND {where}", (self._within, *values)
        for row in tx.all(_SELECT + where, *values):
            conversation, turn = Conversation.from_row(row[8:]), Turn.from_row(row[:8])
            if not turns.is_expired(conversation, tx.now, self._retention):
                matches.append((conversation, turn))
            elif turn.reply == self._aligner.digest(self._aligner.replies[-1]):
                self.met_expired = True
        return matches


def _strictness(match: Match) -> tuple[bool, float, int]:
    conversation, turn = match
    return turn.number <= conversation.floor, conversation.risk, conversation.calls


def _others(chosen: Conversation, matches: list[Match]) -> list[Conversation]:
    return list({other.id: other for other, _ in matches if other.id != chosen.id}.values())
