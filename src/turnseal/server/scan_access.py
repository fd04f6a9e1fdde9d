"""Who may call the scan API, and how often."""

import base64
import hmac
import math
import time
from collections import Counter
from dataclasses import dataclass

from starlette.requests import Request

from turnseal.errors import TurnsealError
from turnseal.guard import Guard
from turnseal.guard.actions import only
from turnseal.guard.vault import StoredVault
from turnseal.identity.credentials import Credential
from turnseal.server import wire


@dataclass(frozen=True)
class ScanClient:
    may_suppress: bool
    vault: StoredVault


class RateLimited(TurnsealError):
    code = "rate_limited"
    status = 429

    def __init__(self, limit: str, retry_after: int) -> None:
        super().__init__(f"The rate limit is {limit}. Try again in {retry_after} seconds.")
        self.retry_after = retry_after


class Access:
    def __init__(self, guard: Guard) -> None:
        self._guard = guard
        self._auth = guard.core.config.auth
        self._rate_limit = guard.core.config.rate_limit
        self._requests: Counter[str] = Counter()
        self._window_ends = 0.0

    async def admit(self, request: Request) -> ScanClient:
        if self._rate_limit.enabled:
            self._count(request.client.host if request.client else "")
        name, secret = credentials(request)
        identity = self._configured(name, secret) or await wire.identify(
            self._guard, request, secret
        )
        caller = await wire.caller(self._guard, request, identity)
        only(caller, "use the scan API", "application", "agent")
        may_suppress = isinstance(identity, Credential) and identity.suppress
        return ScanClient(may_suppress, StoredVault(self._guard.core.store, caller.principal))

    def _configured(self, name: str, secret: str) -> Credential | None:
        """The config's own `auth`, which opens only the scan API."""
        auth = self._auth
        if not (auth and auth.secret and _same(secret, auth.secret)):
            return None
        if auth.type == "http_basic" and not _same(name, auth.username):
            return None
        return Credential("application", "(auth)", suppress=auth.may_suppress)

    def _count(self, address: str) -> None:
        most, seconds = self._rate_limit.rate
        now = time.monotonic()
        if now >= self._window_ends:
            self._requests.clear()
            self._window_ends = now + seconds
        self._requests[address] += 1
        if self._requests[address] > most:
            raise RateLimited(self._rate_limit.limit, math.ceil(self._window_ends - now))


def credentials(request: Request) -> tuple[str, str]:
    """The user name and the secret, from basic or bearer authentication.

    LiteLLM can't set a header, but sends the `user:secret@` of its base URL as basic.
    """
    scheme, _, value = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() != "basic":
        return "", wire.bearer(request)
    try:
        name, _, secret = base64.b64decode(value).decode().partition(":")
    except ValueError:
        return "", ""
    return name, secret


def _same(given: str, expected: str) -> bool:
    return hmac.compare_digest(given.encode(), expected.encode())
