"""/api/operator/audit: search and export."""

from starlette.routing import BaseRoute

from turnseal.guard import Guard


def routes(guard: Guard) -> list[BaseRoute]:
    return []
