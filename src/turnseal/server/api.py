"""/api: conversations, the gate and approvals, for applications and their users."""

import functools
from collections.abc import Callable
from typing import Any

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from turnseal.guard import Guard
from turnseal.guard.actions import Call, Note, RoleEvent, Start
from turnseal.identity import Caller
from turnseal.server import wire


def routes(guard: Guard) -> list[Route]:
    actions = guard.actions

    def route(
        method: str, path: str, action: Callable[..., Any], body: type | None = None
    ) -> Route:
        """`action` gets the caller, the path's parameters, and the body if there is one."""

        async def endpoint(request: Request) -> Response:
            caller = await wire.caller(guard, request, await wire.identify(guard, request))
            given = [*request.path_params.values()]
            if body:
                given.append(await wire.body(request, body))
            result = await guard.core.run(functools.partial(action, caller, *given))
            return wire.json({} if result is None else result)

        return Route(f"/api{path}", endpoint, methods=[method])

    def start(caller: Caller, body: Start) -> object:
        return {"id": actions.start(caller, body)}

    def transcript(caller: Caller, id: str) -> object:
        messages = guard.transcript(caller, id)
        if caller.kind == "end_user":  # tool traffic is between the application and the model
            spoken = (m for m in messages if m["role"] != "tool" and m["content"])
            messages = [{"role": m["role"], "content": m["content"]} for m in spoken]
        return {"id": id, "messages": messages}

    return [
        route("POST", "/conversations", start, Start),
        route("GET", "/conversations/{id}", transcript),
        route("POST", "/conversations/{id}/notes", actions.note, Note),
        route("POST", "/conversations/{id}/calls", actions.decide, Call),
        route("POST", "/conversations/{id}/calls/{call}/release", actions.release_charge),
        route("GET", "/approvals/{id}", actions.approval),
        route("POST", "/approvals/{id}/confirm", functools.partial(actions.confirm, accept=True)),
        route("POST", "/approvals/{id}/decline", functools.partial(actions.confirm, accept=False)),
        route("POST", "/approvals/{id}/redeem", actions.redeem),
        route("POST", "/role-events", actions.roles_changed, RoleEvent),
        route("GET", "/running", actions.ensure_running),
    ]
