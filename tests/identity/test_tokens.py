import time

import jwt
import pytest
from starlette.responses import HTMLResponse

from tests.servers import running
from turnseal.errors import Unavailable

SECRET = "a secret of at least thirty-two bytes"


def token(**claims):
    claims |= {"sub": "ana", "iat": time.time(), "exp": time.time() + 60}
    return jwt.encode(claims, jwt.Key.from_secret(SECRET, "HS256"), headers={"kid": "one"})


def test_a_role_that_a_token_marks_false_is_not_held(make_guard):
    guard = make_guard(f"identity: {{tokens: {{secret: {SECRET}}}}}")
    roles = {"admin": False, "clerk": True, "buyer": {"shop": "one"}, "owner": None}
    assert guard.authenticate(token(roles=roles)).principal.roles == ["clerk", "buyer"]


def test_a_key_server_that_answers_with_a_page_is_unavailable(make_guard):
    async def maintenance(scope, receive, send):
        if scope["type"] == "http":
            await HTMLResponse("Back soon.")(scope, receive, send)

    with running(maintenance) as url:
        guard = make_guard(f"identity: {{tokens: {{jwks_url: '{url}', audience: shop}}}}")
        with pytest.raises(Unavailable, match="the JWKS URL failed"):
            guard.authenticate(token())
