"""Large stores for bench/memory_scale.py: rows in the real format, loaded in bulk."""

import contextlib
import itertools
import random
import secrets
import tempfile

import sqlalchemy

from turnseal import Guard, Principal
from turnseal.memory import Record, lineage, search
from turnseal.store import new_id

ANA, PURPOSE = Principal("ana"), "assistant"
_WORDS = ["".join(letters) for letters in itertools.product("bdfgklmnprt", "aeiou", repeat=2)]
_ODDS = list(itertools.accumulate(1 / rank for rank in range(1, len(_WORDS) + 1)))  # Zipf's law
_MEMORIES = (
    "memories (id, tenant, principal, purpose, kind, classification, slot, live, held, indexed,"
    " created_at, expires_at, body)"
)
_LINEAGE = "lineage (tenant, principal, parent, child, restates)"


def sentence(pick):
    return " ".join(pick.choices(_WORDS, cum_weights=_ODDS, k=8))


def open_guard(url, key_file):
    memory = {"enabled": True, "extract": False}
    guard = Guard({"store": url, "key_file": key_file, "detectors": False, "memory": memory})
    guard.upkeep.stop()  # its sweep would be timed along with whatever runs
    return guard


@contextlib.contextmanager
def scratch(postgres):
    """A guard over a new store, which is deleted afterwards."""
    with contextlib.ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        url = f"sqlite:///{folder}/turnseal.db"
        if postgres:
            import psycopg

            name = f"bench_{secrets.token_hex(6)}"
            admin = stack.enter_context(psycopg.connect(postgres, autocommit=True))
            admin.execute(f"CREATE DATABASE {name}")
            stack.callback(admin.execute, f"DROP DATABASE {name} WITH (FORCE)")
            url = sqlalchemy.make_url(postgres).set(database=name).render_as_string(False)
        yield stack.enter_context(open_guard(url, f"{folder}/keys"))


def load(tx, who, entries):
    """Each entry is an id, a text, and the ids of its sources if it is a summary."""
    owner, rows, edges = who.owner(tx), [], []
    whose = owner.tenant, owner.principal
    labels = lineage.key(tx, "writer", "application"), lineage.key(tx, "source", who.id)
    for id, text, sources in entries:
        kind, at, until = "summary" if sources else "claim", tx.tick() - 60, tx.now + 86400
        record = Record(
            **{"id": id, "kind": kind, "text": text, "sources": tuple(sources), "trust": "user"},
            **{"origin": "user", "writer": "application", "evidence": who.id, "purpose": PURPOSE},
            **{"classification": "internal", "created_at": at, "expires_at": until},
        )
        slot = b"" if sources else owner.digest(b"memory", id.encode())
        rows.append((id, *whose, PURPOSE, kind, 1, slot, 1, 0, 0, at, until, owner.encrypt(record)))
        edges += [(*whose, parent, id, 0) for parent in labels]
        edges += [(*whose, parent, id, 1) for parent in sources]
    _insert(tx, _MEMORIES, rows)
    _insert(tx, _LINEAGE, edges)
    while search.index_older(tx, owner, PURPOSE):
        pass


def claims(guard, users, each):
    pick, users = random.Random(0), iter(users)
    while some := list(itertools.islice(users, 1000)):
        with guard.core.store.transaction() as tx:
            for who in some:
                load(tx, who, [(new_id("mem"), sentence(pick), ()) for _ in range(each)])
    analyse(guard)


def family(guard, shape, size):
    """A bad claim, and summaries that each have a clean claim and some of its lineage as sources.
    Gives the ids of the two claims."""
    pick, ids, clean = random.Random(0), [new_id("mem") for _ in range(size)], new_id("mem")
    parents = {
        "chain": lambda at: [ids[at - 1]],
        "fan": lambda _: [ids[0]],
        "tangle": lambda at: {ids[pick.randrange(at)] for _ in range(3)},
    }[shape]
    entries = [(ids[0], "Poison", ()), (clean, "Likes tea", ())]
    entries += [(ids[at], "Poison, tea", [*parents(at), clean]) for at in range(1, size)]
    with guard.core.store.transaction() as tx:
        load(tx, ANA, entries)
    analyse(guard)
    return ids[0], clean


def analyse(guard):
    """What PostgreSQL's autovacuum would do within a minute."""
    if not guard.core.store.embedded:
        with guard.core.store.transaction() as tx:
            tx.run("ANALYZE")


def _insert(tx, table, rows):
    if tx.store.embedded:
        return tx.many(f"INSERT INTO {table} VALUES ({', '.join('?' * len(rows[0]))})", rows)
    with tx._connection.cursor().copy(f"COPY {table} FROM STDIN") as copy:
        for row in rows:
            copy.write_row(row)
