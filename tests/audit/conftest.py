import pytest

from turnseal import audit
from turnseal.guard import retention
from turnseal.identity.credentials import Credential


@pytest.fixture
def store(guard):
    guard.upkeep.stop()  # these tests sweep when they choose to
    guard.core.store.watchers = []  # and write events with no details
    return guard.core.store


@pytest.fixture
def root(guard, admin_key):
    return guard.operator(admin_key)


@pytest.fixture
def key_for(root):
    def make(*tenants):
        name = f"viewer of {' '.join(tenants)}"
        return root.add_credential(Credential("operator", name, tenants[0], also=tenants[1:]))

    return make


@pytest.fixture
def write(store):
    """Record one event of each kind given."""

    def record(*kinds, tenant="shop", user="ana", subject="", **detail):
        with store.transaction() as tx:
            owner = tx.owner(tenant, user and f"user:{user}")
            for kind in kinds:
                audit.record(tx, owner, kind, subject, **detail)

    return record


@pytest.fixture
def sql(store):
    def run(statement, *values):
        with store.transaction() as tx:
            return (tx.all if statement.startswith("SELECT") else tx.run)(statement, *values)

    return run


@pytest.fixture
def sweep(guard, store, clock):
    def on_day(days, guard=guard):
        clock.ahead = days * 86400
        return len(list(retention.sweep(guard.core)))

    return on_day
