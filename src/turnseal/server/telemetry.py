"""/metrics, and a trace around each request."""

from starlette.middleware import Middleware
from starlette.routing import BaseRoute

from turnseal.guard import Guard


def routes(guard: Guard) -> list[BaseRoute]:
    return []


def middleware(guard: Guard) -> list[Middleware]:
    return []
