"""Turn a function of the guard into a route."""

import functools
from collections.abc import Callable
from typing import Any

import msgspec
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from turnseal.errors import Denied
from turnseal.guard import Guard
from turnseal.server import wire
from turnseal.server.admission import Ticket


class Fields(msgspec.Struct, forbid_unknown_fields=True):
    pass


class Page(Fields):
    status: str = "pending"
    after: str = ""


def for_application(
    guard: Guard, method: str, path: str, action: Callable[..., Any], body: type | None = None
) -> Route:
    """`action` gets the caller, the path's parameters, and the body if there is one."""

    async def endpoint(request: Request) -> Response:
        caller = await wire.caller(guard, request, await wire.identify(guard, request))
        given = [*request.path_params.values()]
        if body:
            given.append(await wire.body(request, body))
        return _answer(await Ticket.of(request).begin(functools.partial(action, caller, *given)))

    return Route(f"/api{path}", endpoint, methods=[method])


def for_holder(
    guard: Guard,
    sign_in: Callable[[str], object],
    method: str,
    path: str,
    action: Callable[..., Any],
    kind: type[Fields] = Fields,
) -> Route:
    """For an operator or a service. `action` gets what `sign_in` makes of the credential, and
    the path's parameters and the body's or query's fields by name."""

    async def endpoint(request: Request) -> Response:
        if (await wire.identify(guard, request)).kind in ("application", "end_user"):
            raise Denied("This needs an operator's or a service's credential.", rule="caller")
        if method == "GET":
            options = wire.convert(dict(request.query_params), kind, "The query")
        else:
            options = await wire.body(request, kind)
        given = request.path_params | msgspec.structs.asdict(options)
        holder = sign_in(wire.secret(request))
        return _answer(await guard.core.run(functools.partial(action, holder, **given)))

    return Route(f"/api{path}", endpoint, methods=[method])


def _answer(result: Any) -> Response:
    return wire.json({} if result is None else result)
