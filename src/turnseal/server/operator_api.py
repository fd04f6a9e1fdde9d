"""/api/operator: approvals, reviews, the freeze, the kill switch and grants."""

from collections.abc import Callable
from typing import Any

from starlette.routing import Route

from turnseal.errors import NotFound
from turnseal.guard import Guard, explain
from turnseal.guard.operator import Operator
from turnseal.guard.review import Review
from turnseal.server.routing import Fields, Page, for_holder


class _Freeze(Fields, kw_only=True):
    reason: str = ""
    tenant: str | None = None


class _Kill(_Freeze, kw_only=True):
    user: str | None = None


class _Grant(_Kill, kw_only=True):
    tool: str
    duration: str = "15m"


class _Account(Fields):
    user: str
    tenant: str | None = None
    clear: bool = False


class _Queue(Fields):
    state: str = "open"
    after: str = ""


def routes(guard: Guard) -> list[Route]:
    def route(
        method: str, path: str, action: Callable[..., Any], kind: type[Fields] = Fields
    ) -> Route:
        return for_holder(guard, guard.operator, method, f"/operator{path}", action, kind)

    def reviewing(
        method: str, path: str, action: Callable[..., Any], kind: type[Fields] = Fields
    ) -> Route:
        return route(method, f"/review{path}", lambda it, **given: action(it.review, **given), kind)

    return [
        route("GET", "/approvals", Operator.approvals, Page),
        route("GET", "/approvals/{id}", Operator.approval),
        route("POST", "/approvals/{id}/approve", Operator.approve),
        route("POST", "/approvals/{id}/reject", Operator.reject),
        route("POST", "/approvals/{id}/skip", Operator.skip),
        route("POST", "/freeze", Operator.freeze, _Freeze),
        route("POST", "/kill", Operator.kill, _Kill),
        route("POST", "/grant", Operator.grant, _Grant),
        route("GET", "/controls", Operator.controls),
        route("POST", "/controls/{id}/lift", Operator.lift),
        route("POST", "/account", _account, _Account),
        reviewing("GET", "", Review.queue, _Queue),
        reviewing("POST", "/{id}/false-alarm", Review.false_alarm),
        reviewing("POST", "/{id}/confirm", Review.confirm),
        reviewing("POST", "/{id}/dismiss", Review.dismiss),
        route("GET", "/explain/{id}", _explain),
    ]


def _account(operator: Operator, **fields: Any) -> object:
    return {"score": operator.account(**fields)}


def _explain(operator: Operator, id: str) -> object:
    events = operator.events(id) if id.isidentifier() else []
    if not events:
        raise NotFound(f"Nothing is recorded about {id[:60]!r}.")
    return {"explanation": explain.explain(events), "events": events}
