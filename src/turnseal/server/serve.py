"""Start the server, in one process or several."""

import os
import socket
from pathlib import Path

import msgspec
import uvicorn
from starlette.applications import Starlette

from turnseal import config as configuration
from turnseal.errors import ConfigError
from turnseal.guard import Guard
from turnseal.identity import credentials
from turnseal.identity.authenticate import DEFAULT_KEY
from turnseal.server.app import create_app

_HANDOVER = "TURNSEAL_SERVE"  # workers are new processes, and read their options from here
_KEEP_ALIVE = 75  # longer than the SDKs and load balancers keep an idle connection


class Options(msgspec.Struct, frozen=True):
    config: str | None
    store: str | None
    upstream: str | None

    def guard(self) -> Guard:
        file = Path(self.config) if self.config else None
        config = configuration.load(file, store=self.store, upstream=self.upstream)
        return Guard(config, api_key=os.environ.get("TURNSEAL_API_KEY"))


def first_key(guard: Guard) -> str | None:
    """A new application key, if there is none yet."""
    with guard.core.store.transaction(durable=True) as tx:
        if os.environ.get("TURNSEAL_API_KEY") or credentials.any_exists(tx, "application"):
            return None
        return credentials.create(tx, DEFAULT_KEY, by="first start")


def check_address(host: str, port: int) -> None:
    """Before a first key is printed, which a failed start would let scroll by."""
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        socket.create_server((host, port), family=family).close()
    except OSError as error:
        raise ConfigError(f"Can't listen on {host}:{port}: {error.strerror}") from None


def serve(guard: Guard, options: Options, *, host: str, port: int, workers: int) -> None:
    os.environ[_HANDOVER] = msgspec.json.encode(options).decode()
    if workers > 1:
        guard.close()
    uvicorn.run(
        f"{__name__}:worker" if workers > 1 else _app(guard),
        factory=workers > 1,
        workers=workers,
        host=host,
        port=port,
        log_level="warning",
        access_log=False,
        server_header=False,
        proxy_headers=False,
        timeout_keep_alive=_KEEP_ALIVE,
    )


def worker() -> Starlette:
    return _app(msgspec.json.decode(os.environ[_HANDOVER], type=Options).guard())


def _app(guard: Guard) -> Starlette:
    return create_app(guard, os.environ.get("TURNSEAL_UPSTREAM_KEY"))
