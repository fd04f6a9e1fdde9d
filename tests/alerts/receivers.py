"""Stand-ins on loopback for a webhook's receiver, Slack, Telegram and a mail server."""

import asyncio
import base64
import contextlib
import email
import email.policy
import json
import threading
import time
from typing import NamedTuple

from aiosmtpd.controller import Controller
from starlette.applications import Starlette
from starlette.responses import Response
from starlette.routing import Route

from tests.servers import free_port, running
from turnseal import Denied, Principal

SECRET, NEWER = (f"whsec_{base64.b64encode(byte * 32).decode()}" for byte in (b"a", b"b"))
SLACK = "slack://T0AAAAAAA/B0BBBBBBB/slacksecretslacksecret00"
TELEGRAM = "tgram://123456789:telegramsecret_abcdefghijk/4242"
CONSOLE = "https://guard.example/console"
POLICY = {
    "server": {"public_url": "https://guard.example/"},
    "tools": {
        "lookup": {"effect": "read"},
        "refund": {"effect": "write", "allow": "args.amount <= 200", "otherwise": "approval"},
        "cancel": {"effect": "write", "confirm": True},
        "wipe": {"effect": "write", "kill_if": "true"},
    },
}


class Posted(NamedTuple):
    path: str
    headers: dict
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


class Receiver:
    """A path that holds `slow` is answered only once `go_on` is set."""

    def __init__(self):
        self.posted, self.go_on = [], threading.Event()
        self.status = lambda posted: 200

    def at(self, word):
        return [each for each in self.posted if word in each.path]

    def events(self, word="hook"):
        return [each.json["type"] for each in self.at(word)]

    async def _answer(self, request):
        posted = Posted(request.url.path, dict(request.headers), await request.body())
        self.posted.append(posted)
        while "slow" in posted.path and not self.go_on.is_set():
            await asyncio.sleep(0.005)
        return Response("ok", self.status(posted), {"location": f"{self.url}/elsewhere"})

    @contextlib.contextmanager
    def listening(self):
        route = Route("/{path:path}", self._answer, methods=["GET", "POST"])
        with running(Starlette(routes=[route])) as self.url:
            try:
                yield self
            finally:
                self.go_on.set()


class Mailbox:
    def __init__(self):
        self.mails, self.recipients, self.port = [], [], free_port()
        self.url = f"mailto://127.0.0.1:{self.port}?from=guard@shop.example&to=ops@shop.example"

    async def handle_DATA(self, server, session, envelope):
        self.recipients += envelope.rcpt_tos
        self.mails.append(email.message_from_bytes(envelope.content, policy=email.policy.default))
        return "250 OK"

    @contextlib.contextmanager
    def listening(self):
        controller = Controller(self, "127.0.0.1", self.port, server_hostname="localhost")
        controller.start()
        try:
            yield self
        finally:
            controller.stop()


def ask(guard, tool="refund", user="ana", tenant="default", **arguments):
    """Make a call that is held or denied, and give its id."""
    try:
        guard.session(Principal(user, tenant)).authorize(tool, {"amount": 900} | arguments)
    except Denied as error:
        return error.id
    raise AssertionError(f"{tool} was released")


def deliver(guard):
    for courier in guard.upkeep.couriers:
        while courier.deliver():
            pass


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)
