"""The operator's console. Pages are drawn on the server, and work without their small script."""

import functools
from pathlib import Path

from starlette.routing import BaseRoute, Mount, Route
from starlette.staticfiles import StaticFiles

from turnseal.guard import Guard
from turnseal.server.console import forms, pages, signing
from turnseal.server.console.frame import ROOT, View, serve


def routes(guard: Guard) -> list[BaseRoute]:
    def route(method: str, path: str, view: View, *, public: bool = False) -> Route:
        return Route(ROOT + path, functools.partial(serve, guard, view, public), methods=[method])

    return [
        route("GET", "/sign-in", signing.page, public=True),
        route("POST", "/sign-in", signing.sign_in, public=True),
        route("POST", "/sign-out", signing.sign_out),
        *(route("GET", path, view) for path, view in pages.ALL.items()),
        *(route("POST", path, view) for path, view in forms.ALL.items()),
        Mount(f"{ROOT}/static", StaticFiles(directory=Path(__file__).with_name("static"))),
    ]
