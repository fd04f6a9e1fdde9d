"""What every route does with a request before deciding anything, and with an error after."""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

import msgspec
from starlette.requests import Request
from starlette.responses import Response

from turnseal import limits
from turnseal.errors import Denied, InvalidInput, TooLarge, TurnsealError
from turnseal.guard import Guard
from turnseal.identity import Caller
from turnseal.identity.authenticate import DEFAULT_KEY, acting_for
from turnseal.identity.credentials import Credential
from turnseal.parsing import Json, load_json

T = TypeVar("T")
_TYPES = {401: "authentication_error", 403: "permission_error"}


def bearer(request: Request) -> str:
    scheme, _, value = request.headers.get("authorization", "").partition(" ")
    return value.strip() if scheme.lower() == "bearer" else ""


def secret(request: Request) -> str:
    return request.headers.get("x-api-key") or bearer(request)


async def identify(guard: Guard, request: Request, given: str = "") -> Credential | Caller:
    """Done before the body is read, so that a stranger can't make the server buffer anything."""
    given = given or secret(request)
    if guard.authenticator.is_default(given):
        return DEFAULT_KEY
    step = functools.partial(guard.authenticator.identify, given)
    return await guard.core.run(step, small="." not in given)  # a token may need its JWKS fetched


async def caller(
    guard: Guard, request: Request, identity: Credential | Caller, named: object = None
) -> Caller:
    """`named` is the user in the provider's own field, which the header overrides."""
    names = guard.core.config.server.headers
    user = header(request, "x-turnseal-user", names.user) or named or None
    if not isinstance(user, str | None):
        raise InvalidInput("`user` must be a string.")
    if token := header(request, "x-turnseal-user-token", names.user_token):
        principal = await guard.core.run(functools.partial(guard.authenticator.principal, token))
        found, tenant = acting_for(identity, principal.id), principal.tenant
    else:
        found, tenant = acting_for(identity, user), header(request, "x-turnseal-tenant")
    if tenant and tenant != found.principal.tenant:
        raise Denied(f"This key is not for the tenant {tenant!r}.", rule="caller")
    return replace(found, principal=principal) if token else found


async def read(request: Request) -> bytes:
    too_large = f"The request body is larger than {limits.BODY_BYTES:,} bytes."
    if int(request.headers.get("content-length", 0)) > limits.BODY_BYTES:
        raise TooLarge(too_large)
    chunks, size = [], 0
    async for chunk in request.stream():
        if (size := size + len(chunk)) > limits.BODY_BYTES:
            raise TooLarge(too_large)
        chunks.append(chunk)
    return b"".join(chunks)


def parse(data: bytes) -> Json:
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
    return convert(parse(await read(request) or b"{}"), kind)


def json(value: Any, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    return Response(msgspec.json.encode(value), status, headers, "application/json")


def problem(error: TurnsealError) -> Json:
    """The provider's error shape, which the SDKs turn into their own exceptions."""
    kind = "server_error" if error.status >= 500 else "invalid_request_error"
    detail = {"rule": error.rule, "id": error.id} if isinstance(error, Denied) else {}
    fields = {"message": str(error), "type": _TYPES.get(error.status, kind), "param": None}
    return {"error": fields | {"code": error.code} | detail}


def failure(error: TurnsealError, shape: Callable[[TurnsealError], Json] = problem) -> Response:
    headers = {"x-should-retry": "false"} if error.status < 500 else None
    return json(shape(error), error.status, headers)


def header(request: Request, name: str, preferred: str | None = None) -> str:
    if preferred and preferred in request.headers:
        name = preferred
    try:
        return request.headers.get(name, "").encode("latin-1").decode()
    except UnicodeError:
        raise InvalidInput(f"The header {name} must be UTF-8.") from None
