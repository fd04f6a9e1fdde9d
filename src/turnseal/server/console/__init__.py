"""The operator's console."""

from starlette.routing import BaseRoute

from turnseal.guard import Guard


def routes(guard: Guard) -> list[BaseRoute]:
    return []
