"""Serve many clients over streamable HTTP. Every request needs a key."""

from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager

from mcp import types
from mcp.server.auth.middleware.bearer_auth import AuthenticatedUser
from mcp.server.auth.provider import AccessToken
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from turnseal import limits
from turnseal.errors import Denied, TurnsealError
from turnseal.guard.actions import only
from turnseal.identity import Caller
from turnseal.integrations.mcp.conversations import Sender
from turnseal.integrations.mcp.proxy import SENDER, Proxy
from turnseal.parsing import Json

Authenticate = Callable[[Request], Awaitable[Caller]]


class _Door:
    def __init__(self, proxy: Proxy, authenticate: Authenticate) -> None:
        settings = proxy.guard.core.config.server
        self.origins = settings.cors_origins
        self._labels = ("x-turnseal-conversation", settings.headers.chat or "", "x-turnseal-chat")
        self.sessions = StreamableHTTPSessionManager(
            proxy.server, max_request_body_size=limits.BODY_BYTES
        )
        self._authenticate = authenticate

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            sender = await self._admit(Request(scope))
        except TurnsealError as error:
            problem = {"code": types.INVALID_REQUEST, "message": str(error)}
            headers = {"www-authenticate": "Bearer"} if error.status == 401 else None
            body = {"jsonrpc": "2.0", "id": None, "error": problem}
            return await JSONResponse(body, error.status, headers)(scope, receive, send)
        # The SDK lets only the user who opened a session go on with it.
        user = AuthenticatedUser(AccessToken(token="", client_id=repr(sender.key[:2]), scopes=[]))
        await self.sessions.handle_request({**scope, SENDER: sender, "user": user}, receive, send)

    async def _admit(self, request: Request) -> Sender:
        for origin in request.headers.getlist("origin"):
            if origin not in self.origins and "*" not in self.origins:
                raise Denied("This Origin is not in `server.cors_origins`.", rule="origin")
        caller = await self._authenticate(request)
        only(caller, "call tools", "application", "agent")
        label = next(filter(None, map(request.headers.get, self._labels)), None)
        # Header values arrive as Latin-1, and the gateway reads them as UTF-8.
        return Sender(caller, label and label.encode("latin-1").decode(errors="replace"))


def create_app(
    proxy: Proxy, authenticate: Authenticate, around: Sequence[Middleware], state: Json
) -> Starlette:
    """The proxy must be running, in the same event loop, for as long as the app is served."""
    door = _Door(proxy, authenticate)

    @asynccontextmanager
    async def lifespan(_: Starlette) -> AsyncIterator[Json]:
        async with door.sessions.run():
            yield state

    cors = Middleware(
        CORSMiddleware,
        allow_origins=door.origins,
        allow_methods=["GET", "POST", "DELETE"],
        allow_headers=["*"],
        expose_headers=["mcp-session-id"],
    )
    return Starlette(
        routes=[Route("/mcp", door), Route("/readyz", lambda _: JSONResponse({"status": "ready"}))],
        middleware=[*around, cors] if door.origins else around,
        lifespan=lifespan,
    )
