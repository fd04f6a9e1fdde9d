"""What every console request goes through: its session, the cross-site checks, and its page."""

import hmac
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import parse_qsl, urlencode, urlsplit

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response

from turnseal import limits
from turnseal.errors import Denied, InvalidInput, TurnsealError, Unauthenticated
from turnseal.guard import Guard, overview
from turnseal.guard.operator import Operator
from turnseal.identity import sessions
from turnseal.identity.credentials import Credential
from turnseal.server import wire
from turnseal.server.console import display

ROOT = "/console"
COOKIE = "turnseal_session"
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'self'; script-src 'self';"
    " img-src 'self'; connect-src 'self'; form-action 'self'; frame-ancestors 'none';"
    " base-uri 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


@dataclass
class Visit:
    """One request. `fields` are its query's, or its form's."""

    guard: Guard
    request: Request
    token: str
    operator: Operator
    fields: dict[str, str] = field(default_factory=dict)
    me: Credential | None = None

    def get(self, name: str) -> str:
        return self.fields.get(name, "").strip()

    def number(self, name: str) -> int | None:
        text = self.get(name)
        if text and not (text.isascii() and text.isdigit() and len(text) < 19):
            raise InvalidInput(f"`{name}` must be a whole number.")
        return int(text) if text else None

    @property
    def proof(self) -> str:
        """Forms carry it. Another site can send the cookie, but can't work this out."""
        return hmac.new(self.token.encode(), b"form", "sha256").hexdigest()

    def page(self, name: str, status: int = 200, /, **values: Any) -> Response:
        core = self.guard.core
        values |= {"me": self.me, "proof": self.proof, "now": core.store.clock(), "root": ROOT}
        values |= {
            "fields": self.fields,
            "observing": not core.enforced,
            "standing": self.standing,
        }
        return HTMLResponse(display.render(name, values), status)

    def standing(self) -> dict[str, Any]:
        with self.operator.access.acting("viewer") as (tx, me):
            waiting = overview.waiting(tx, me.tenants)
        return waiting | {"stops": [c for c in self.operator.controls() if c.kind != "grant"]}


View = Callable[..., Response]  # takes a visit, and the path's parameters by name


def go(path: str = "", **query: str) -> Response:
    return RedirectResponse(ROOT + path + (f"?{urlencode(query)}" if query else ""), 303)


def inside(path: str) -> str:
    """A path to send the operator to: this one if it is the console's, or else the overview."""
    return path if re.fullmatch(rf"{ROOT}(/[\w-]+)*(\?[!-~]*)?", path, re.ASCII) else ROOT


async def serve(guard: Guard, view: View, public: bool, request: Request) -> Response:
    token = request.cookies.get(COOKIE, "")
    visit = Visit(guard, request, token, guard.operator(token))
    try:
        form = await wire.read(request, limits.FORM_BYTES) if request.method == "POST" else None
        visit.fields = _fields(request.scope["query_string"] if form is None else form)
        # Not the threads that scanners queue for, so that an overload can't hide the kill switch.
        response = await run_in_threadpool(_answer, visit, view, public)
    except TurnsealError as error:
        response = await run_in_threadpool(_failure, visit, error)
    response.headers.update(_HEADERS)
    return response


def _answer(visit: Visit, view: View, public: bool) -> Response:
    if not public:
        if not visit.token.startswith(sessions.PREFIX):
            raise Unauthenticated("Sign in first.")
        visit.me = visit.operator.me()
    if visit.request.method == "POST":
        proven = public or hmac.compare_digest(visit.get("proof").encode(), visit.proof.encode())
        if not proven or not _is_same_origin(visit):
            raise Denied("This form came from another site or an old session, so nothing was done.")
    return view(visit, **visit.request.path_params)


def _is_same_origin(visit: Visit) -> bool:
    headers = visit.request.headers
    if site := headers.get("sec-fetch-site"):
        return site == "same-origin"
    # Browsers send only this one over plain HTTP. With neither, the sender is no browser.
    origin, public = headers.get("origin"), visit.guard.core.config.server.public_url or ""
    own = filter(None, (headers.get("host"), urlsplit(public).netloc))
    return origin is None or origin.partition("://")[2] in own


def _failure(visit: Visit, error: TurnsealError) -> Response:
    request = visit.request
    if isinstance(error, Unauthenticated) and request.method == "GET":
        query = request.scope["query_string"].decode("latin-1")
        return go("/sign-in", next=request.url.path + f"?{query}" * bool(query))
    if error.status >= 500 or error.status == 401:
        visit.me = None  # the frame would need the store, or the session
    came_from = "/" + request.headers.get("referer", "").split("/", 3)[-1]
    return visit.page("error", error.status, error=error, back=inside(came_from))


def _fields(data: bytes) -> dict[str, str]:
    try:
        fields = dict(parse_qsl(data.decode(), errors="strict", max_num_fields=50))
    except ValueError as error:
        raise InvalidInput(f"The form can't be read: {error}.") from None
    if any("\0" in value for value in fields.values()):
        raise InvalidInput("A field can't hold a null character.")
    return fields
