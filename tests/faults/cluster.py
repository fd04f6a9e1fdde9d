"""A deployment of real server processes over one store, for tests and benchmarks. Linux only."""

import contextlib
import http.client
import json
import os
import secrets
import signal
import subprocess
import sys
import time
from pathlib import Path

import psycopg
import sqlalchemy
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route

from tests.chat import assistant, call, user
from tests.servers import free_port, running
from turnseal import Guard
from turnseal.guard.operator import first_operator
from turnseal.identity.credentials import Credential

BUDGET = 10
TOKEN_SECRET = "a secret for test tokens, and nothing else"
TOOLS = {
    "pay": {"effect": "write", "budgets": [{"max": BUDGET, "per": "principal", "window": "24h"}]},
    "wire": {"effect": "irreversible"},
    "note": {"effect": "write"},
    "close": {"effect": "write", "allow": "'boss' in principal.roles"},
}
CUT_OFF = (OSError, http.client.HTTPException)


async def _answer(request):
    said = (await request.json())["messages"][-1]["content"]
    message = call(said) if said in TOOLS else assistant(f"You said {said}.")
    finish = "tool_calls" if said in TOOLS else "stop"
    return JSONResponse({"choices": [{"index": 0, "message": message, "finish_reason": finish}]})


def obedient_model():
    """It calls the tool that the user names, and echoes anything else."""
    return running(Starlette(routes=[Route("/v1/chat/completions", _answer, methods=["POST"])]))


@contextlib.contextmanager
def new_database(server):
    def run(sql):
        with psycopg.connect(server, autocommit=True) as admin:
            admin.execute(sql)

    name = f"test_{secrets.token_hex(6)}"
    run(f"CREATE DATABASE {name}")
    try:
        yield sqlalchemy.make_url(server).set(database=name).render_as_string(False)
    finally:
        run(f"DROP DATABASE {name} WITH (FORCE)")


class Deployment:
    """A config, a store, and the credentials of an admin and an application."""

    def __init__(self, folder, store, upstream):
        self.config = Path(folder, "turnseal.yml")
        settings = {"store": store, "detectors": False, "tools": TOOLS}
        settings |= {"server": {"upstream": f"{upstream}/v1"}}
        settings |= {"identity": {"tokens": {"secret": TOKEN_SECRET}}}
        self.config.write_text(json.dumps(settings))
        with self.guard() as guard:
            self.admin = first_operator(guard.core.store, "root")
            self.key = guard.operator(self.admin).add_credential(Credential("application", "app"))

    def guard(self):
        return Guard.from_file(self.config)


class Server:
    def __init__(self, deployment, workers=1):
        self.deployment, self.port = deployment, free_port()
        words = ["--config", deployment.config, "--port", self.port, "--workers", workers]
        command = [sys.executable, "-m", "turnseal", "serve", *map(str, words)]
        self.process = subprocess.Popen(command, stdout=subprocess.DEVNULL, start_new_session=True)
        self._count = workers

    def __enter__(self):
        deadline = time.monotonic() + 120
        while self.process.poll() is None and time.monotonic() < deadline:
            with contextlib.suppress(*CUT_OFF), self.client() as client:
                if client.send("GET", "/readyz")[0] == 200 and len(self.workers) == self._count:
                    return self
            time.sleep(0.05)
        self.kill()
        raise AssertionError("The server didn't start.")

    def __exit__(self, *_):
        self.kill()

    def kill(self):
        if self.process.poll() is None:
            os.killpg(self.process.pid, signal.SIGKILL)  # the group is this server's own
            self.process.wait()

    @property
    def workers(self):
        pid = self.process.pid
        if self._count == 1:
            return [pid]
        children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
        return [
            int(c) for c in children if b"spawn_main" in Path(f"/proc/{c}/cmdline").read_bytes()
        ]

    def client(self):
        return Client(self.deployment, self.port)

    def client_of(self, worker):
        """A connection that this worker holds, since the others are paused while it is made."""
        others, client = set(self.workers) - {worker}, self.client()
        for pid in others:
            os.kill(pid, signal.SIGSTOP)
        try:
            client.send("GET", "/v1/nothing")
        finally:
            for pid in others:
                os.kill(pid, signal.SIGCONT)
        return client


class Client(contextlib.closing):
    """One connection. Each method gives the status and the body."""

    def __init__(self, deployment, port):
        self._deployment = deployment
        super().__init__(http.client.HTTPConnection("127.0.0.1", port, timeout=60))

    def __enter__(self):
        return self

    def send(self, method, path, body=None, *, who=None, key=None, headers=None):
        given = {"Authorization": f"Bearer {key or self._deployment.key}"} | (headers or {})
        given |= {"X-Turnseal-User": who} if who else {}
        self.thing.request(
            method, path, json.dumps(body or {}) if method == "POST" else None, given
        )
        response = self.thing.getresponse()
        return response.status, json.loads(response.read())

    def operate(self, path, body=None):
        return self.send("POST", f"/api/operator{path}", body, key=self._deployment.admin)

    def say(self, who, text, *, history=(), extension=None, **options):
        body = {"model": "m", "messages": [*history, user(text)], "turnseal": extension}
        return self.send("POST", "/v1/chat/completions", body, who=who, **options)

    def decision(self, who, tool, **options):
        """What the gate makes of the model calling this tool, in a new conversation."""
        status, body = self.say(who, tool, **options)
        assert status == 200, body
        return body["turnseal"]["calls"][0]

    def redeem(self, who, approval):
        return self.send("POST", f"/api/approvals/{approval}/redeem", who=who)
