"""A principal's risk across conversations: the recent peak, fading by the turn and by the hour."""

import math

from msgspec import Struct, structs

from turnseal.store import Owner, Transaction
from turnseal.trajectory.score import Trajectory
from turnseal.trajectory.settings import AccountSettings

_GONE = 0.05


class Account(Struct, frozen=True):
    score: float = 0.0
    claimed: bool = False
    conversation: str = ""  # the one that last moved it

    def lend(self, to: Trajectory, conversation: str, settings: AccountSettings) -> Trajectory:
        """A conversation starts from the account's risk, unless it is where that risk is from."""
        if conversation == self.conversation or not self.score:
            return to
        score = max(to.score, min(self.score, settings.most))
        return structs.replace(to, score=score, claimed=to.claimed or self.claimed)

    def after(self, turn: Trajectory, conversation: str, settings: AccountSettings) -> "Account":
        score = max(self.score * settings.decay, turn.score)
        return Account(score, self.claimed or turn.claimed, conversation)


def faded(score: float, seconds: float, settings: AccountSettings) -> float:
    return score * math.pow(0.5, max(seconds, 0) / settings.half_life)


def read(tx: Transaction, owner: Owner, settings: AccountSettings) -> Account:
    sql = "SELECT score, claimed, conversation, at FROM accounts WHERE principal = ?"
    score, claimed, conversation, at = tx.one(sql, owner.principal) or (0, 0, "", tx.now)
    score = faded(score, tx.now - at, settings)
    return Account(score, bool(claimed), conversation) if score > _GONE else Account()


def write(tx: Transaction, owner: Owner, account: Account) -> None:
    tx.run(
        "INSERT INTO accounts (tenant, principal, score, claimed, conversation, at)"
        " VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT (principal) DO UPDATE SET score = excluded.score,"
        " claimed = excluded.claimed, conversation = excluded.conversation, at = excluded.at",
        *(owner.tenant, owner.principal, account.score, int(account.claimed)),
        *(account.conversation, tx.now),
    )


def expire(tx: Transaction, settings: AccountSettings) -> None:
    tx.run("DELETE FROM accounts WHERE at < ?", tx.now - 10 * settings.half_life)
