import json
import os
import socket

import pytest
from apprise.plugins.slack import NotifySlack
from apprise.plugins.telegram import NotifyTelegram

from tests.alerts.receivers import POLICY, SECRET, Mailbox, Receiver
from turnseal.alerts import outbox


@pytest.fixture(autouse=True)
def _loopback_only(monkeypatch):
    """A test that lost its mock must fail, and not reach the real service."""
    resolve = socket.getaddrinfo

    def local(host, *args, **options):
        if host not in ("127.0.0.1", "localhost"):
            raise socket.gaierror(f"{host} is not on this machine")
        return resolve(host, *args, **options)

    monkeypatch.setattr(socket, "getaddrinfo", local)
    monkeypatch.setattr(socket, "getfqdn", lambda: "localhost")
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


@pytest.fixture
def receiver(monkeypatch):
    with Receiver().listening() as receiver:
        monkeypatch.setattr(NotifySlack, "webhook_url", f"{receiver.url}/slack")
        monkeypatch.setattr(NotifySlack, "request_rate_per_sec", 0)
        monkeypatch.setattr(NotifyTelegram, "notify_url", f"{receiver.url}/telegram/bot")
        yield receiver


@pytest.fixture
def mailbox():
    with Mailbox().listening() as mailbox:
        yield mailbox


@pytest.fixture
def hook(receiver):
    return lambda path="hook", **more: {"url": f"{receiver.url}/{path}", "secrets": [SECRET]} | more


@pytest.fixture
def start(receiver, make_guard):
    """A guard with these `alerts`. Unless it is `live`, the test delivers for it."""

    def make(*, live=False, config=None, **alerts):
        guard = make_guard(json.dumps(POLICY | {"alerts": alerts} | (config or {})))
        if not live:
            guard.upkeep.stop()
        return guard

    return make


@pytest.fixture
def guard(start):
    """It has the policy, and knows of no destination."""
    return start()


@pytest.fixture
def operator(guard, admin_key):
    return guard.operator(admin_key)


@pytest.fixture
def standing(guard):
    def read(name):
        with guard.core.store.transaction(write=False) as tx:
            return next((each for each in outbox.standings(tx) if each.name == name), None)

    return read
