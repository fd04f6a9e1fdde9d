"""What the console's buttons do. Each calls the same method as the command line and the API."""

import functools
from collections.abc import Callable

from starlette.responses import Response

from turnseal.guard.access import require
from turnseal.guard.casework import PolicyService
from turnseal.guard.operator import Operator
from turnseal.guard.repair import Repair
from turnseal.guard.review import Review
from turnseal.identity import EVERY_TENANT
from turnseal.operate import doctor
from turnseal.server.console.frame import View, Visit, go
from turnseal.server.console.pages import cause

Action = Callable[..., object]


def _settle(action: Action, visit: Visit, id: str) -> Response:
    action(visit.operator, id)
    return go("/approvals", last=id)


def _decide_case(action: Action, visit: Visit, id: str) -> Response:
    action(visit.operator.policy_service, id)
    return go("/approvals", last=id)


def _rule(action: Action, visit: Visit, id: str) -> Response:
    action(visit.operator.review, id, seen=visit.number("seen"))
    return go(f"/conversations/{id}")


def _quarantine(visit: Visit) -> Response:
    incident = visit.operator.memory.quarantine(**cause(visit), reason=visit.get("reason"))
    return go(f"/memory/incidents/{incident.id}")


def _mend(action: Action, visit: Visit, id: str) -> Response:
    action(visit.operator.memory, id)
    return go(f"/memory/incidents/{id}")


def _impose(action: Action, names: tuple[str, ...], visit: Visit) -> Response:
    given = {name: visit.get(name) for name in (*names, "reason", "tenant") if visit.get(name)}
    action(visit.operator, **given)
    return go("/controls")


def _grant(operator: Operator, tool: str = "", **rest: str) -> object:
    return operator.grant(tool, **rest)


def _lift(visit: Visit, id: str) -> Response:
    visit.operator.lift(id)
    return go("/controls")


def _test(visit: Visit) -> Response:
    with visit.operator.access.acting("approver") as (_, me):
        require(me, EVERY_TENANT)
    doctor.run(visit.guard)
    return go()


ALL: dict[str, View] = {
    "/approvals/{id}/approve": functools.partial(_settle, Operator.approve),
    "/approvals/{id}/reject": functools.partial(_settle, Operator.reject),
    "/approvals/{id}/skip": functools.partial(_settle, Operator.skip),
    "/cases/{id}/approve": functools.partial(_decide_case, PolicyService.approve),
    "/cases/{id}/reject": functools.partial(_decide_case, PolicyService.reject),
    "/conversations/{id}/false-alarm": functools.partial(_rule, Review.false_alarm),
    "/conversations/{id}/confirm": functools.partial(_rule, Review.confirm),
    "/conversations/{id}/dismiss": functools.partial(_rule, Review.dismiss),
    "/memory/quarantine": _quarantine,
    "/memory/incidents/{id}/repair": functools.partial(_mend, Repair.repair),
    "/memory/incidents/{id}/release": functools.partial(_mend, Repair.release),
    "/controls/freeze": functools.partial(_impose, Operator.freeze, ()),
    "/controls/kill": functools.partial(_impose, Operator.kill, ("user",)),
    "/controls/grant": functools.partial(_impose, _grant, ("tool", "duration", "user")),
    "/controls/{id}/lift": _lift,
    "/self-tests": _test,
}
