"""/api: conversations, the gate and approvals, for applications and their users."""

import functools

from starlette.routing import Route

from turnseal.guard import Guard
from turnseal.guard.actions import Call, Note, Result, RoleEvent, Start
from turnseal.identity import Caller
from turnseal.server.routing import for_application


def routes(guard: Guard) -> list[Route]:
    actions, route = guard.actions, functools.partial(for_application, guard)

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
        route("POST", "/conversations/{id}/hold", actions.hold, Call),
        route("POST", "/conversations/{id}/held", actions.held, Call),
        route("POST", "/conversations/{id}/calls/{call}/result", actions.result, Result),
        route("POST", "/conversations/{id}/calls/{call}/release", actions.release_charge),
        route("GET", "/approvals/{id}", actions.approval),
        route("POST", "/approvals/{id}/confirm", functools.partial(actions.confirm, accept=True)),
        route("POST", "/approvals/{id}/decline", functools.partial(actions.confirm, accept=False)),
        route("POST", "/approvals/{id}/redeem", actions.redeem),
        route("POST", "/role-events", actions.roles_changed, RoleEvent),
        route("GET", "/running", actions.ensure_running),
    ]
