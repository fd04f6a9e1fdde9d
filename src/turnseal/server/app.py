"""The ASGI application."""

import functools
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from urllib.parse import quote, urlencode

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from turnseal.errors import Denied, InvalidInput, NotFound, TurnsealError, Unavailable
from turnseal.guard import Guard
from turnseal.operate import doctor
from turnseal.server import (
    api,
    audit_api,
    console,
    memory_api,
    operator_api,
    replies,
    scan_api,
    telemetry,
    wire,
)
from turnseal.server.admission import Ticket
from turnseal.server.connection import Door
from turnseal.server.gateway import Gateway
from turnseal.server.logs import note_fault
from turnseal.server.protocols.anthropic import AnthropicMessages
from turnseal.server.protocols.base import Protocol
from turnseal.server.protocols.chat import ChatCompletions
from turnseal.server.protocols.responses import Responses
from turnseal.server.upstream import Refusal, Upstream

_PAGING = ("after_id", "before_id", "limit")
_CHAT, _ANTHROPIC, _RESPONSES = ChatCompletions(), AnthropicMessages(), Responses()


def create_app(guard: Guard, upstream_key: str | None = None, *, own: bool = False) -> Starlette:
    """With `own`, the guard is closed when the server stops."""
    settings = guard.core.config.server
    upstream = Upstream(settings, upstream_key)
    door = Door(guard.core)

    @asynccontextmanager
    async def lifespan(_: Starlette) -> AsyncIterator[dict[str, Door]]:
        door.admission.start()
        async with upstream, doctor.scheduled(guard):
            yield {"door": door}
        if own:  # uvicorn ends the process by raising the signal again, so nothing runs later
            guard.close()

    gateway = Gateway(guard, upstream)
    count_tokens = functools.partial(gateway.count_tokens, _ANTHROPIC)
    routes = [
        *(
            Route(f"/v1{each.path}", functools.partial(gateway.create, each), methods=["POST"])
            for each in (_CHAT, _ANTHROPIC, _RESPONSES)
        ),
        Route("/v1/messages/count_tokens", count_tokens, methods=["POST"]),
        Route("/v1/models", functools.partial(_models, guard, upstream)),
        Route("/v1/models/{id:path}", functools.partial(_models, guard, upstream)),
        Route("/v1/embeddings", functools.partial(_embeddings, guard, upstream), methods=["POST"]),
        Route("/readyz", functools.partial(_ready, guard)),
        *api.routes(guard),
        *scan_api.routes(guard),
        *memory_api.routes(guard),
        *operator_api.routes(guard),
        *audit_api.routes(guard),
        *console.routes(guard),
        *telemetry.routes(guard),
    ]
    cors = Middleware(
        CORSMiddleware,
        allow_origins=settings.cors_origins,
        allow_methods=["GET", "POST"],
        allow_headers=["*"],
        expose_headers=[*replies.headers("", "", ""), "Retry-After"],
    )
    return Starlette(
        routes=routes,
        middleware=[
            Middleware(door.admission.middleware),
            *telemetry.middleware(guard),
            *([cors] if settings.cors_origins else []),
        ],
        exception_handlers=dict.fromkeys(
            (TurnsealError, HTTPException, ClientDisconnect, Exception), _failure
        ),
        lifespan=lifespan,
    )


async def _models(guard: Guard, upstream: Upstream, request: Request) -> Response:
    await wire.caller(guard, request, await wire.identify(guard, request))
    steps = request.path_params["id"].split("/") if request.path_params else []
    if {"", ".", ".."} & set(steps):  # they would lead the provider's key to another endpoint
        raise NotFound("There is no such model.")
    path = "/".join(["/models", *map(quote, steps)])
    if paging := {k: v for k, v in request.query_params.items() if k in _PAGING}:
        path += f"?{urlencode(paging)}"
    async with Ticket.of(request).stoppable():
        return await upstream.forward(_protocol(request), request.headers, path)


async def _embeddings(guard: Guard, upstream: Upstream, request: Request) -> Response:
    caller = await wire.caller(guard, request, await wire.identify(guard, request))
    if caller.kind == "end_user":
        raise Denied("An end-user token may only add user turns.", rule="caller")
    body = await wire.read(request)
    await wire.load(request, body)
    async with Ticket.of(request).stoppable():
        return await upstream.forward(_CHAT, request.headers, "/embeddings", body)


async def _ready(guard: Guard, _: Request) -> Response:
    try:
        await guard.core.run(guard.core.store.check)
    except Unavailable as error:  # anyone may ask, and the cause names files and hosts
        note_fault(error)
        return wire.failure(Unavailable("The store can't be used. The server's log has the cause."))
    return wire.json({"status": "ready"})


async def _failure(request: Request, error: Exception) -> Response:
    if isinstance(error, TurnsealError):
        note_fault(error)
    if isinstance(error, Refusal):
        return error.response
    if isinstance(error, HTTPException):
        status = error.status_code
        error = NotFound(f"Turnseal doesn't serve {request.method} {request.url.path[:200]}.")
        error.status = status
    elif isinstance(error, ClientDisconnect):
        error = InvalidInput("The request broke off.")
    elif not isinstance(error, TurnsealError):  # Starlette logs it once this has answered
        error = TurnsealError("Turnseal failed, and let nothing through. Its log has the cause.")
    return wire.failure(error, _protocol(request).problem)


def _protocol(request: Request) -> Protocol:
    """Whose errors and keys a request expects. OpenAI's two protocols share theirs."""
    path = request.url.path
    listing = path.startswith("/v1/models") and "anthropic-version" in request.headers
    return _ANTHROPIC if listing or path.startswith("/v1/messages") else _CHAT
