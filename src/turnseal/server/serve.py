"""Start the server, in one process or several."""

import contextlib
import gc
import math
import multiprocessing
import os
import signal
import socket
import sys
import threading
from pathlib import Path

import msgspec
import uvicorn
from starlette.applications import Starlette
from uvicorn.supervisors import Multiprocess

from turnseal import config as configuration
from turnseal import limits
from turnseal.errors import ConfigError
from turnseal.guard import Guard
from turnseal.identity import credentials
from turnseal.identity.authenticate import DEFAULT_KEY
from turnseal.server.app import create_app
from turnseal.server.connection import Connection
from turnseal.server_settings import ServerSettings

_HANDOVER = "TURNSEAL_SERVE"  # workers are new processes, and read their options from here
_LISTENERS = 32
_LAST_WORDS = 5  # seconds after the drain, to record and report what it cut short
_SWITCH = 0.0002  # seconds for which a scanning thread may keep the event loop waiting each time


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
    settings = guard.core.config.server
    app = f"{__name__}:worker" if workers > 1 else _app(guard)
    config = listening(app, settings, host, port, workers, math.ceil(settings.drain) + _LAST_WORDS)
    with config.bind_socket() as listener:
        # libuv accepts one connection a listener in each pass of the loop. Under load passes are
        # slow, and new clients would wait in the backlog for many seconds, operators among them.
        listeners = [listener.dup() for _ in range(_LISTENERS)]
    with contextlib.suppress(KeyboardInterrupt):
        if workers > 1:
            guard.close()
            _Workers(config, listeners).run()
        else:
            uvicorn.Server(config).run(listeners)


def listening(
    app: Starlette | str, settings: ServerSettings, host: str, port: int, workers: int, grace: int
) -> uvicorn.Config:
    """The app's lifespan must give its connections a `door`."""
    return uvicorn.Config(
        app,
        factory=workers > 1,
        workers=workers,
        host=host,
        port=port,
        http=Connection,
        ws="none",
        lifespan="on",
        log_level="warning",
        access_log=False,
        server_header=False,
        proxy_headers=bool(settings.trusted_proxies),
        forwarded_allow_ips=list(settings.trusted_proxies),
        timeout_keep_alive=limits.KEEP_ALIVE,
        timeout_graceful_shutdown=grace,
    )


class _Workers(Multiprocess):
    def terminate_all(self) -> None:
        for listener in self.sockets:  # or new clients would wait in its backlog for the drain
            listener.close()
        super().terminate_all()


def worker() -> Starlette:
    threading.Thread(target=_follow_parent, name="turnseal-parent", daemon=True).start()
    return _app(msgspec.json.decode(os.environ[_HANDOVER], type=Options).guard())


def _follow_parent() -> None:
    """Or after `kill -9` of the parent, its workers would keep the port from a restart."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os.kill(os.getpid(), signal.SIGTERM)


def _app(guard: Guard) -> Starlette:
    sys.setswitchinterval(_SWITCH)
    app = create_app(guard, os.environ.get("TURNSEAL_UPSTREAM_KEY"), own=True)
    gc.freeze()  # or each full collection would stop all streams to walk every imported module
    return app
