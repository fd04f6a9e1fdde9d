"""Signing in and out."""

from starlette.responses import RedirectResponse, Response

from turnseal import limits
from turnseal.errors import Unauthenticated
from turnseal.identity import EVERY_TENANT, sessions
from turnseal.server.console.frame import COOKIE, ROOT, Visit, go, inside
from turnseal.store import quotas

_WINDOW = 60


def page(visit: Visit) -> Response:
    return visit.page("sign_in", problem="")


def sign_in(visit: Visit) -> Response:
    request, store = visit.request, visit.guard.core.store
    address = request.client.host if request.client else ""
    quota = EVERY_TENANT, f"sign-in {store.pseudonym('', address)}", _WINDOW
    with store.transaction() as tx:
        if quotas.spend(tx, *quota) > limits.SIGN_IN_FAILURES:
            refused = visit.page("sign_in", 429, problem="Too many tries. Wait for a minute.")
            refused.headers["Retry-After"] = str(_WINDOW - int(tx.now) % _WINDOW)
            return refused
        try:
            token = sessions.begin(tx, visit.get("credential"))
        except Unauthenticated:
            return visit.page("sign_in", 401, problem="That is not an operator's credential.")
        quotas.spend(tx, *quota, -1)  # a team behind one address must not lock itself out
    response = RedirectResponse(inside(visit.get("next")), 303)
    public = visit.guard.core.config.server.public_url or ""
    # Lax, or a link in a notice would always ask for the credential again.
    response.set_cookie(
        *(COOKIE, token, sessions.LIFETIME),
        path=ROOT,
        secure=request.url.scheme == "https" or public.startswith("https:"),
        httponly=True,
        samesite="lax",
    )
    return response


def sign_out(visit: Visit) -> Response:
    with visit.operator.access.acting("viewer") as (tx, me):
        sessions.end(tx, me, visit.token)
    response = go("/sign-in")
    response.delete_cookie(COOKIE, ROOT)
    return response
