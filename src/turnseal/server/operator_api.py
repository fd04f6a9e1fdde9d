"""/api/operator: approvals, the freeze, the kill switch and grants."""

import functools
from collections.abc import Callable
from typing import Any

import msgspec
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from turnseal.errors import Denied, NotFound
from turnseal.guard import Guard, explain
from turnseal.guard.operator import Operator
from turnseal.server import wire


class _Nothing(msgspec.Struct, forbid_unknown_fields=True):
    pass


class _Page(_Nothing):
    status: str = "pending"
    after: str = ""


class _Freeze(_Nothing, kw_only=True):
    reason: str = ""
    tenant: str | None = None


class _Kill(_Freeze, kw_only=True):
    user: str | None = None


class _Grant(_Kill, kw_only=True):
    tool: str
    duration: str = "15m"


def routes(guard: Guard) -> list[Route]:
    def route(
        method: str, path: str, action: Callable[..., Any], kind: type[_Nothing] = _Nothing
    ) -> Route:
        async def endpoint(request: Request) -> Response:
            if (await wire.identify(guard, request)).kind != "operator":
                raise Denied("This needs an operator credential.", rule="caller")
            if method == "GET":
                options = wire.convert(dict(request.query_params), kind, "The query")
            else:
                options = await wire.body(request, kind)
            given = request.path_params | msgspec.structs.asdict(options)
            step = functools.partial(action, guard.operator(wire.secret(request)), **given)
            return wire.json(await guard.core.run(step))

        return Route(f"/api/operator{path}", endpoint, methods=[method])

    return [
        route("GET", "/approvals", Operator.approvals, _Page),
        route("GET", "/approvals/{id}", Operator.approval),
        route("POST", "/approvals/{id}/approve", Operator.approve),
        route("POST", "/approvals/{id}/reject", Operator.reject),
        route("POST", "/approvals/{id}/skip", Operator.skip),
        route("POST", "/freeze", Operator.freeze, _Freeze),
        route("POST", "/kill", Operator.kill, _Kill),
        route("POST", "/grant", Operator.grant, _Grant),
        route("GET", "/controls", Operator.controls),
        route("POST", "/controls/{id}/lift", Operator.lift),
        route("GET", "/explain/{id}", _explain),
    ]


def _explain(operator: Operator, id: str) -> object:
    events = operator.events(id) if id.isidentifier() else []
    if not events:
        raise NotFound(f"Nothing is recorded about {id[:60]!r}.")
    return {"explanation": explain.explain(events), "events": events}
