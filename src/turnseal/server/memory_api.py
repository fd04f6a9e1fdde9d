"""/api: memory and cases, for applications, sources, the policy service and operators."""

import functools
import io
from collections.abc import Callable
from typing import Any, Literal

from msgspec import structs
from starlette.routing import Route

from turnseal.guard import Guard
from turnseal.guard.attributes import AttributeSource
from turnseal.guard.casework import PolicyService
from turnseal.guard.importing import import_notes
from turnseal.guard.memory import Memory
from turnseal.guard.operator import Operator
from turnseal.guard.repair import Repair
from turnseal.identity import DEFAULT_TENANT, Caller, Principal
from turnseal.memory.notes import Format
from turnseal.memory.settings import Classification
from turnseal.parsing import Json
from turnseal.server.routing import Fields, Page, for_application, for_holder


class _Scope(Fields, kw_only=True):
    purpose: str | None = None
    classification: Classification | None = None


class _Preference(_Scope):
    name: str
    value: Any
    evidence: str = ""


class _Claim(_Scope):
    text: str
    evidence: str
    origin: Literal["user", "document"] = "user"
    source: str = ""


class _Sources(_Scope):
    sources: list[str]


class _Summary(_Sources):
    text: str


class _Recall(_Scope):
    query: str = ""
    tokens: int | None = None
    conversation: str | None = None


class _Said(_Scope):
    said: str
    evidence: str


class _ToolCall(_Scope):
    name: str
    arguments: str
    conversation: str


class _Id(_Scope):
    id: str


class _Case(Fields):
    tool: str
    arguments: Json
    conversation: str | None = None


class _Evidence(Fields):
    claims: list[str]


class _CasePage(Page):
    status: str = "review_required"


class _Attribute(Fields):
    user: str
    name: str
    value: str | bool | int | float | None
    version: int
    tenant: str = DEFAULT_TENANT


class _Quarantine(Fields):
    record: str | None = None
    writer: str | None = None
    source: str | None = None
    tenant: str | None = None
    reason: str = ""
    preview: bool = False


class _Import(Fields):
    name: str
    content: str
    format: Format
    mapping: dict[str, str]
    tenant: str | None = None
    purpose: str | None = None
    dry_run: bool = False


def routes(guard: Guard) -> list[Route]:
    return [*_memory(guard), *_cases(guard), *_operating(guard)]


def _memory(guard: Guard) -> list[Route]:
    def route(name: str, action: Callable[..., Any], kind: type[_Scope]) -> Route:
        def act(caller: Caller, body: _Scope) -> Any:
            fields = structs.asdict(body)
            del fields["purpose"], fields["classification"]
            memory = guard.memory(caller, body.purpose, classification=body.classification)
            return action(memory, **fields)

        return for_application(guard, "POST", f"/memory/{name}", act, kind)

    def recall(memory: Memory, **fields: Any) -> Json:
        key = memory.cache_key()  # first, so that a change in between makes it stale, not wrong
        found = memory.recall(**fields)
        return {"records": found, "prompt": memory.prompt(found), "cache_key": key}

    return [
        route("preferences", Memory.save_preference, _Preference),
        route("claims", Memory.save_case_claim, _Claim),
        route("summaries", Memory.save_summary, _Summary),
        route("summarise", Memory.summarise, _Sources),
        route("extract", Memory.extract, _Said),
        route("forget", Memory.forget, _Id),
        route("recall", recall, _Recall),
        route("cache-key", lambda memory: {"cache_key": memory.cache_key()}, _Scope),
        route("tools", lambda memory: memory.tools, _Scope),
        route("run-tool", Memory.run_tool, _ToolCall),
        for_application(guard, "POST", "/conversations/{id}/compact", guard.compact),
        for_application(guard, "GET", "/export", guard.export),
        for_application(guard, "POST", "/erase", guard.erase),
        for_holder(
            guard, guard.attribute_source, "POST", "/source/attributes", _verify, _Attribute
        ),
    ]


def _cases(guard: Guard) -> list[Route]:
    route = functools.partial(for_application, guard)
    policy = functools.partial(for_holder, guard, guard.policy_service)

    def open_case(caller: Caller, body: _Case) -> object:
        return guard.cases(caller).open(**structs.asdict(body))

    def add_evidence(caller: Caller, id: str, body: _Evidence) -> object:
        return guard.cases(caller).add_evidence(id, body.claims)

    return [
        route("POST", "/cases", open_case, _Case),
        route("GET", "/cases/{id}", lambda caller, id: guard.cases(caller).get(id)),
        route("POST", "/cases/{id}/evidence", add_evidence, _Evidence),
        route("POST", "/cases/{id}/execute", lambda caller, id: guard.cases(caller).execute(id)),
        policy("GET", "/policy/cases", PolicyService.cases, _CasePage),
        policy("GET", "/policy/cases/{id}/evidence", PolicyService.evidence),
        policy("POST", "/policy/cases/{id}/assess", PolicyService.assess),
        policy("POST", "/policy/cases/{id}/approve", PolicyService.approve),
        policy("POST", "/policy/cases/{id}/reject", PolicyService.reject),
    ]


def _operating(guard: Guard) -> list[Route]:
    route = functools.partial(for_holder, guard, lambda secret: guard.operator(secret).memory)

    def bring_in(
        operator: Operator, name: str, content: str, tenant: str | None, **how: Any
    ) -> Any:
        tenant, _ = operator.enter(tenant, "import")
        return import_notes(guard.core, io.BytesIO(content.encode()), name, tenant=tenant, **how)

    return [
        route("POST", "/operator/quarantine", Repair.quarantine, _Quarantine),
        route("GET", "/operator/incidents", Repair.incidents),
        route("GET", "/operator/incidents/{id}", Repair.incident),
        route("GET", "/operator/incidents/{id}/snapshot", Repair.snapshot),
        route("POST", "/operator/incidents/{id}/repair", Repair.repair),
        route("POST", "/operator/incidents/{id}/release", Repair.release),
        for_holder(guard, guard.operator, "POST", "/operator/import", bring_in, _Import),
    ]


def _verify(
    source: AttributeSource, user: str, tenant: str, name: str, value: Any, version: int
) -> object:
    if value is None:
        source.invalidate(Principal(user, tenant), name, version=version)
        return []
    return source.verify(Principal(user, tenant), name, value, version=version)
