"""Find the records worth ranking, without decrypting all of a large memory.

The newest records are always read. Older claims and summaries are found through keyed digests of
their words, so a small memory has no such index and pays nothing for it.
"""

from turnseal.memory import recall, records
from turnseal.memory.records import IN_SCOPE, USABLE, Record
from turnseal.memory.settings import CLASSIFICATIONS, Classification
from turnseal.store import Owner, Transaction

_RECENT = 100  # claims and summaries that stay out of the index
_PER_WORD = 20
_BATCH = 50  # more than a write adds, so that a backlog after a release shrinks
# The subqueries make PostgreSQL read the newest matches and stop. With a join or a plain limit, it
# may fetch every record that has the word.
_WITH_WORD = (
    f"SELECT record FROM memory_words WHERE word = ? AND (SELECT {USABLE} AND classification <= ?"
    f" FROM memories WHERE id = record) ORDER BY record DESC LIMIT (SELECT {_PER_WORD})"
)


def index_older(tx: Transaction, owner: Owner, purpose: str) -> bool:
    """Index a batch of the records that are no longer recent, if there are any."""
    rows = tx.all(
        "SELECT id FROM memories WHERE principal = ? AND purpose = ? AND live = 1 AND held = 0"
        " AND indexed = 0 AND kind IN ('claim', 'summary')"
        f" ORDER BY created_at DESC LIMIT {_BATCH} OFFSET {_RECENT}",
        *(owner.principal, purpose),
    )
    sql = "UPDATE memories SET indexed = 1 WHERE id IN (...) RETURNING body"
    for (body,) in tx.each(sql, [id for (id,) in rows]):
        record = owner.decrypt(body, Record)
        words = _words(owner, purpose, record.text)
        tx.many(
            "INSERT INTO memory_words (tenant, principal, word, record) VALUES (?, ?, ?, ?)",
            [(owner.tenant, owner.principal, word, record.id) for word in words],
        )
    return bool(rows)


def candidates(
    tx: Transaction,
    owner: Owner,
    purpose: str,
    classification: Classification,
    query: str,
    tokens: int,
) -> list[Record]:
    """Newest first: every preference and attribute, enough of the newest records to fill
    `tokens`, and the newest that have each word of the query."""
    values = purpose, tx.now, CLASSIFICATIONS.index(classification)
    found = records.select(tx, owner, f"{IN_SCOPE} AND indexed = 0", *values)
    newest = f"{IN_SCOPE} AND indexed = 1 ORDER BY created_at DESC LIMIT ?"
    # A record of a few words takes four tokens.
    older = records.select(tx, owner, newest, *values, min(max(tokens // 4, 1), 2**31))
    if older:
        words = _words(owner, purpose, query)
        ids = {id for word in words for (id,) in tx.all(_WITH_WORD, word, *values[1:])}
        older += records.usable(tx, owner, ids - {record.id for record in older}).values()
    return sorted(found + older, key=lambda record: -record.created_at)


def _words(owner: Owner, purpose: str, text: str) -> list[bytes]:
    return [owner.digest(b"word", f"{purpose} {term}".encode()) for term in recall.terms(text)]
