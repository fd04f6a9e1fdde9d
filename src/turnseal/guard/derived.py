"""Replies to utility calls, such as summaries. Clients paste them into user and system messages,
where they would pass for the user's word, so they are remembered as digests of runs of words."""

import itertools
import re

from turnseal.store import Owner, Transaction

_RUN = 6  # words; a user who happens to repeat fewer than this still vouches for them
_WORD = re.compile(r"\S+")


def note(tx: Transaction, owner: Owner, text: str) -> None:
    tx.many(
        "INSERT INTO derived (tenant, principal, digest, used_at) VALUES (?, ?, ?, ?)"
        " ON CONFLICT (principal, digest) DO UPDATE SET used_at = excluded.used_at",
        [(owner.tenant, owner.principal, run, tx.now) for run in set(_runs(owner, text.split()))],
    )


def without(tx: Transaction, owner: Owner, text: str) -> str:
    if not tx.one("SELECT 1 FROM derived WHERE principal = ? LIMIT 1", owner.principal):
        return text
    runs = _runs(owner, text.split())
    sql = "SELECT digest FROM derived WHERE principal = ? AND digest IN (...)"
    known = {digest for (digest,) in tx.each(sql, runs, owner.principal)}
    starts = (at for at, run in enumerate(runs) if run in known)
    # One word more on each side: a client's own quotes or tags may be stuck to the outer ones.
    pasted = {at for start in starts for at in range(start - 1, start + _RUN + 1)}
    places = itertools.count()
    return _WORD.sub(lambda word: "" if next(places) in pasted else word[0], text)


def expire(tx: Transaction, retention: float) -> None:
    tx.run("DELETE FROM derived WHERE used_at <= ?", tx.now - retention)


def _runs(owner: Owner, words: list[str]) -> list[bytes]:
    starts = range(max(len(words) - _RUN + 1, 1))
    return [owner.digest(b"derived", " ".join(words[at : at + _RUN]).encode()) for at in starts]
