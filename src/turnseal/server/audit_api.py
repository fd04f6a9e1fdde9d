"""/api/operator/audit: search and export."""

import functools
from collections.abc import Iterable

from starlette.requests import Request
from starlette.responses import Response, StreamingResponse
from starlette.routing import BaseRoute, Route

from turnseal.audit import Query
from turnseal.audit.formats import MEDIA_TYPES
from turnseal.errors import Denied
from turnseal.guard import Guard
from turnseal.guard.audit_log import AuditLog
from turnseal.server import wire


def routes(guard: Guard) -> list[BaseRoute]:
    async def log(request: Request) -> AuditLog:
        if (await wire.identify(guard, request)).kind != "operator":
            raise Denied("This needs an operator's credential.", rule="caller")
        return guard.operator(wire.secret(request)).audit

    async def search(request: Request) -> Response:
        audit = await log(request)
        query = wire.convert(dict(request.query_params), Query, "The query")
        return wire.json(await guard.core.run(functools.partial(audit.search, query)))

    async def export(request: Request) -> Response:
        audit, given = await log(request), dict(request.query_params)
        format = given.pop("format", "jsonl")
        query = wire.convert(given, Query, "The query")
        pieces = await guard.core.run(functools.partial(audit.export, query, format))
        return download(pieces, "audit", format)

    return [Route("/api/operator/audit", search), Route("/api/operator/audit/export", export)]


def download(pieces: Iterable[str | bytes], name: str, format: str) -> Response:
    headers = {
        "Content-Disposition": f'attachment; filename="{name}.{format}"',
        "Cache-Control": "no-store",
        "X-Content-Type-Options": "nosniff",
    }
    return StreamingResponse(pieces, media_type=MEDIA_TYPES[format], headers=headers)
