import contextlib
import os
import secrets
import time

import psycopg
import pytest
import sqlalchemy
import yaml
from hypothesis import HealthCheck, settings

from tests.servers import Provider, providing, running
from turnseal import Guard, Principal
from turnseal.guard.operator import first_operator
from turnseal.server.app import create_app

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=60,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


class Clock:
    def __init__(self):
        self.ahead = 0

    def __call__(self):
        return time.time() + self.ahead


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("API_KEY", "UPSTREAM_KEY", "OPERATOR_KEY"):
        monkeypatch.delenv(f"TURNSEAL_{name}", raising=False)


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def ana():
    return Principal("ana")


@pytest.fixture
def store_url(request, tmp_path):
    """SQLite, and with the `every_store` mark PostgreSQL too."""
    if getattr(request, "param", "sqlite") == "sqlite":
        yield f"sqlite:///{tmp_path}/turnseal.db"
        return
    server = os.environ.get("TURNSEAL_TEST_POSTGRES")
    if not server:
        pytest.skip("set TURNSEAL_TEST_POSTGRES to a PostgreSQL URL")
    name = f"test_{secrets.token_hex(6)}"
    with psycopg.connect(server, autocommit=True) as admin:
        admin.execute(f"CREATE DATABASE {name}")
        yield sqlalchemy.make_url(server).set(database=name).render_as_string(hide_password=False)
        admin.execute(f"DROP DATABASE {name} WITH (FORCE)")


def pytest_generate_tests(metafunc):
    if (
        metafunc.definition.get_closest_marker("every_store")
        and "store_url" in metafunc.fixturenames
    ):
        metafunc.parametrize("store_url", ["sqlite", "postgresql"], indirect=True)


@pytest.fixture
def make_guard(store_url, clock):
    """Guards over one store, so making another is a restart. Detectors are off unless asked for."""
    with contextlib.ExitStack() as stack:

        def make(config="", **options):
            data = {"store": store_url, "detectors": False} | (yaml.safe_load(config) or {})
            return stack.enter_context(Guard(data, clock=clock, api_key="test-key", **options))

        yield make


@pytest.fixture
def guard(make_guard):
    return make_guard()


@pytest.fixture
def admin_key(guard):
    return first_operator(guard.core.store, "root")


@pytest.fixture(scope="session")
def _provider():
    with providing(Provider()) as provider:
        yield provider


@pytest.fixture
def provider(_provider):
    _provider.reset()
    return _provider


@pytest.fixture
def serve(make_guard, provider):
    """Start a gateway in front of the mock provider. Gives its URL and its guard."""
    with contextlib.ExitStack() as stack:

        def start(config="", **options):
            data = yaml.safe_load(config) or {}
            data["server"] = {"upstream": provider.url} | data.get("server", {})
            guard = make_guard(yaml.safe_dump(data), **options)
            return stack.enter_context(running(create_app(guard, "provider-key"))), guard

        yield start
