"""What the console shows. Opening a page changes nothing but the audit log."""

import msgspec
from starlette.responses import Response

from turnseal import audit
from turnseal.audit.redaction import redact
from turnseal.errors import InvalidInput, NotFound
from turnseal.guard import browsing, overview, queue
from turnseal.operate import doctor
from turnseal.parsing import Json
from turnseal.server import wire
from turnseal.server.audit_api import download
from turnseal.server.console import display, drawing
from turnseal.server.console.frame import View, Visit
from turnseal.visible import exact

_INBOX = 50
_SPANS = {24: "24 hours", 168: "7 days"}
_SAMPLE = 50  # of a quarantine's records, shown with their text


def _overview(visit: Visit) -> Response:
    hours = visit.number("hours") or 24
    if hours not in _SPANS:
        raise InvalidInput("`hours` must be 24 or 168.")
    core = visit.guard.core
    core.tallies.flush()
    with visit.operator.access.acting("viewer") as (tx, me):
        counted, tests = overview.read(tx, me.tenants, hours), doctor.latest(tx)
    charts = {name: drawing.columns(counted, name) for name in ("turns", "calls")}
    return visit.page("overview", counted=counted, tests=tests, spans=_SPANS, hours=hours, **charts)


def _waiting(visit: Visit) -> list[str]:
    with visit.operator.access.acting("viewer") as (tx, me):
        return overview.inbox(tx, me.tenants, visit.get("after"), _INBOX)


def _request(visit: Visit, id: str) -> Json:
    operator, is_case = visit.operator, id.startswith("case_")
    request = operator.case(id) if is_case else operator.approval(id)
    records = operator.policy_service.evidence(id) if is_case else []
    evidence = [(record.id, redact(record.text)) for record in records]
    # Short ones first, so that a long text can't push an amount or an address out of sight.
    arguments = [(name, exact(value)) for name, value in request.arguments.items()]
    arguments.sort(key=lambda pair: len(pair[0] + pair[1]) > display.LONG)
    entry = operator.review.entry(request.conversation)
    return {"request": request, "arguments": arguments, "evidence": evidence, "entry": entry}


def _inbox(visit: Visit) -> Response:
    cards = [_request(visit, id) for id in _waiting(visit)]
    last = _request(visit, visit.get("last"))["request"] if visit.get("last") else None
    return visit.page("inbox", cards=cards, last=last, more=len(cards) == _INBOX)


def _pulse(visit: Visit) -> Response:
    """What the script polls."""
    standing = visit.standing()
    stops = " ".join(control.id for control in standing.pop("stops"))
    return wire.json({"counts": standing, "stops": stops, "ids": _waiting(visit)})


def _approval(visit: Visit, id: str) -> Response:
    card = _request(visit, id)
    return visit.page("approval", card=card, events=visit.operator.events(id))


def _review(visit: Visit) -> Response:
    state = visit.get("state") or "open"
    found = visit.operator.review.queue(state, after=visit.get("after"))
    ladder = visit.guard.core.config.trajectory
    more = len(found) == queue.PAGE
    return visit.page("review", found=found, state=state, more=more, ladder=ladder)


def _labels(visit: Visit) -> Response:
    lines = (msgspec.json.encode(row) + b"\n" for row in visit.operator.review.labels())
    return download(lines, "labels", "jsonl")


def _conversation(visit: Visit, id: str) -> Response:
    whole = bool(visit.get("exact"))
    read = visit.operator.review.transcript(id, before=visit.number("before"), exact=whole)
    plot = drawing.risk(read.timeline.steps, visit.guard.core.config.trajectory)
    return visit.page("conversation", it=read, plot=plot, exact=whole)


def _memory(visit: Visit) -> Response:
    operator = visit.operator
    found = operator.browser.records(**{n: visit.get(n) for n in ("user", "tenant", "before")})
    more = len(found) == browsing.PAGE
    return visit.page("memory", found=found, more=more, incidents=operator.memory.open_incidents())


def _record(visit: Visit, id: str) -> Response:
    lineage = visit.operator.browser.lineage(id)
    return visit.page(
        "record", it=lineage.records[id], lineage=lineage, graph=drawing.graph(lineage)
    )


def cause(visit: Visit) -> Json:
    """What a quarantine's preview and its form both name."""
    if visit.get("by") not in ("record", "writer", "source"):
        raise InvalidInput("Name one record, writer or source.")
    return {visit.get("by"): visit.get("name"), "tenant": visit.get("tenant") or None}


def _incident(visit: Visit, id: str = "") -> Response:
    memory = visit.operator.memory
    it = memory.incident(id) if id else memory.quarantine(**cause(visit), preview=True)
    return visit.page(
        "incident", it=it, found=visit.operator.browser.some(it.records[:_SAMPLE], id)
    )


def _controls(visit: Visit) -> Response:
    tools = sorted(visit.guard.core.config.tools)
    controls = [(each, visit.operator.misses(each)) for each in visit.operator.controls()]
    return visit.page("controls", controls=controls, tools=tools)


def _query(visit: Visit) -> audit.Query:
    return audit.Query(**{n: visit.get(n) for n in audit.Query.__struct_fields__ if visit.get(n)})


def _audit(visit: Visit) -> Response:
    return visit.page("audit", found=visit.operator.audit.search(_query(visit)), kinds=audit.KINDS)


def _export(visit: Visit, format: str) -> Response:
    return download(visit.operator.audit.export(_query(visit), format), "audit", format)


def _missing(visit: Visit, page: str) -> Response:
    raise NotFound("The console has no such page.")


ALL: dict[str, View] = {
    "": _overview,
    "/approvals": _inbox,
    "/pulse": _pulse,
    "/approvals/{id}": _approval,
    "/cases/{id}": _approval,
    "/review": _review,
    "/labels": _labels,
    "/conversations/{id}": _conversation,
    "/memory": _memory,
    "/memory/records/{id}": _record,
    "/memory/quarantine": _incident,
    "/memory/incidents/{id}": _incident,
    "/controls": _controls,
    "/audit": _audit,
    "/audit/{format}": _export,
    "/{page}": _missing,
}
