"""What every route does with a request before deciding anything, and with an error after."""

import asyncio
import functools
import gc
from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

import msgspec
from starlette.requests import Request
from starlette.responses import Response

from turnseal import limits
from turnseal.errors import (
    Denied,
    InvalidInput,
    RateLimited,
    RequestTimeout,
    TooLarge,
    TurnsealError,
)
from turnseal.guard import Guard
from turnseal.identity import Caller
from turnseal.identity.authenticate import DEFAULT_KEY, acting_for
from turnseal.identity.credentials import Credential
from turnseal.parsing import Json, check_values, load_json
from turnseal.server import rates
from turnseal.server.admission import Ticket

T = TypeVar("T")
_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}
_OPERATING = ("/api/operator", "/console", "/metrics")


def bearer(request: Request) -> str:
    scheme, _, value = request.headers.get("authorization", "").partition(" ")
    return value.strip() if scheme.lower() == "bearer" else ""


def secret(request: Request) -> str:
    return request.headers.get("x-api-key") or bearer(request)


async def identify(guard: Guard, request: Request, given: str = "") -> Credential | Caller:
    """Done before the body is read, so that a stranger can't make the server buffer anything."""
    given, ticket = given or secret(request), Ticket.of(request)
    step = functools.partial(guard.authenticator.identify, given)
    quick = "." not in given  # a token may need its JWKS fetched
    if guard.authenticator.is_default(given):
        identity: Credential | Caller = DEFAULT_KEY
    elif quick and request.scope["path"].startswith(_OPERATING):  # no queue may hold them up
        identity = await guard.core.run(step)
    else:
        identity = await ticket.screen(step, quick=quick)
    if isinstance(identity, Caller):
        ticket.admit(identity.principal.tenant, identity.principal)
    elif identity.kind == "application":
        ticket.admit(identity.tenant)
    return identity


async def caller(
    guard: Guard, request: Request, identity: Credential | Caller, named: object = None
) -> Caller:
    """`named` is the user in the provider's own field, which the header overrides."""
    settings, ticket = guard.core.config.server, Ticket.of(request)
    names = settings.headers
    user = header(request, "x-turnseal-user", names.user) or named or None
    if not isinstance(user, str | None):
        raise InvalidInput("`user` must be a string.")
    if token := header(request, "x-turnseal-user-token", names.user_token):
        principal = await ticket.screen(functools.partial(guard.authenticator.principal, token))
        found, tenant = acting_for(identity, principal.id), principal.tenant
    else:
        found, tenant = acting_for(identity, user), header(request, "x-turnseal-tenant")
    if tenant and tenant != found.principal.tenant:
        raise Denied(f"This key is not for the tenant {tenant!r}.", rule="caller")
    found = replace(found, principal=principal) if token else found
    tenant = found.principal.tenant
    ticket.admit(tenant, found.principal)
    if settings.rates and (allowed := rates.allowances(settings.rates, identity, found.principal)):
        step = functools.partial(rates.spend, guard.core.store, tenant, allowed)
        await ticket.screen(step, quick=True)
    return found


async def read(request: Request, limit: int = limits.BODY_BYTES) -> bytes:
    ticket, body = Ticket.of(request), bytearray()
    seconds = ticket.admission.settings.client_timeout
    _check_size(int(request.headers.get("content-length", 0)), limit)
    try:
        async with ticket.stoppable(), asyncio.timeout(seconds) as timer:
            deadline = timer.when() or 0
            async for chunk in request.stream():
                _check_size(len(body) + len(chunk), limit)
                body += chunk
                if len(body) > limits.UPLOAD_RATE:
                    ticket.buffer(len(body))
                    earned = deadline + len(body) / limits.UPLOAD_RATE
                    timer.reschedule(min(earned, asyncio.get_running_loop().time() + seconds))
    except TimeoutError:
        raise RequestTimeout("The body came too slowly (`server.client_timeout`).") from None
    return bytes(body)


def _check_size(size: int, limit: int) -> None:
    if size > limit:
        raise TooLarge(f"The request body is larger than {limit:,} bytes.")


async def load(request: Request, data: bytes) -> Json:
    """Parse a body, away from the event loop if it is large."""
    if len(data) <= limits.SMALL_BYTES:
        return parse(data)
    return await Ticket.of(request).begin(functools.partial(_parse_large, data))


def _parse_large(data: bytes) -> Json:
    """The decoder holds the GIL, and collections would make it take three times as long."""
    collecting = gc.isenabled()
    gc.disable()
    try:
        return parse(data)
    finally:
        if collecting:
            gc.enable()


def parse(data: bytes) -> Json:
    if data.startswith(b"\x1f\x8b"):
        raise InvalidInput("The request body is gzipped. Send it uncompressed.")
    check_values(data, limits.VALUES)
    body = load_json(data.removeprefix(b"\xef\xbb\xbf"))
    if not isinstance(body, dict):
        raise InvalidInput("The request body must be a JSON object.")
    return body


def convert(value: object, kind: type[T], where: str = "The request body") -> T:
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        raise InvalidInput(f"{where} is not valid: {error}.") from None


async def body(request: Request, kind: type[T]) -> T:
    return convert(await load(request, await read(request) or b"{}"), kind)


def json(value: Any, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    return Response(msgspec.json.encode(value), status, headers, "application/json")


def problem(error: TurnsealError) -> Json:
    """The provider's error shape, which the SDKs turn into their own exceptions."""
    kind = "server_error" if error.status >= 500 else "invalid_request_error"
    detail = {"rule": error.rule, "id": error.id} if isinstance(error, Denied) else {}
    fields = {"message": str(error), "type": _TYPES.get(error.status, kind), "param": None}
    return {"error": fields | {"code": error.code} | detail}


def failure(error: TurnsealError, shape: Callable[[TurnsealError], Json] = problem) -> Response:
    headers = {}
    if isinstance(error, RateLimited):
        headers["retry-after"] = str(error.retry_after)
    elif error.status == 408:
        headers["connection"] = "close"
    elif error.status < 500:
        headers["x-should-retry"] = "false"
    return json(shape(error), error.status, headers)


def header(request: Request, name: str, preferred: str | None = None) -> str:
    if preferred and preferred in request.headers:
        name = preferred
    try:
        return request.headers.get(name, "").encode("latin-1").decode()
    except UnicodeError:
        raise InvalidInput(f"The header {name} must be UTF-8.") from None
