"""Who may call the scan API, and how often."""

import base64
import functools
import hmac
import math
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from starlette.requests import Request

from turnseal import limits
from turnseal.errors import InvalidInput, TurnsealError
from turnseal.scanners import Placeholders, Vault
from turnseal.scanners.settings import ScannerSettings

_VAULTS, _VALUES = 10_000, 100_000  # kept in memory: end users, and values for each


@dataclass(frozen=True)
class ScanClient:
    may_suppress: bool
    vault: Placeholders  # this caller's alone; it is used from a worker thread

    def __post_init__(self) -> None:
        if self.vault is None:
            raise TypeError("a scan client needs its own vault")


Authenticate = Callable[[Request], Awaitable[ScanClient]]
VaultFor = Callable[[str], Placeholders]
"""The vault of the end user named in X-Turnseal-User, or of "" when none is named."""


class RateLimited(TurnsealError):
    code = "rate_limited"
    status = 429

    def __init__(self, limit: str, retry_after: int) -> None:
        super().__init__(f"The rate limit is {limit}. Try again in {retry_after} seconds.")
        self.retry_after = retry_after


class Access:
    def __init__(
        self, settings: ScannerSettings, authenticate: Authenticate, vault_for: VaultFor | None
    ) -> None:
        self._auth = settings.auth
        self._rate_limit = settings.rate_limit
        self._authenticate = authenticate
        self._vault_for = vault_for or functools.lru_cache(_VAULTS)(
            lambda user: Vault(max_size=_VALUES)
        )
        self._requests: Counter[str] = Counter()
        self._window_ends = 0.0

    async def admit(self, request: Request) -> ScanClient:
        """The config's own credential, or else whatever `authenticate` accepts."""
        if self._rate_limit.enabled:
            self._count(request.client.host if request.client else "")
        if self._auth and self._auth.secret:
            name, secret = credentials(request)
            matches = _same(secret, self._auth.secret)
            if matches and (self._auth.type == "http_bearer" or _same(name, self._auth.username)):
                return ScanClient(self._auth.may_suppress, self._vault_for(_end_user(request)))
        return await self._authenticate(request)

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
        return "", value.strip() if scheme.lower() == "bearer" else ""
    try:
        name, _, secret = base64.b64decode(value).decode().partition(":")
    except ValueError:
        return "", ""
    return name, secret


def _same(given: str, expected: str) -> bool:
    return hmac.compare_digest(given.encode(), expected.encode())


def _end_user(request: Request) -> str:
    user = request.headers.get("x-turnseal-user", "")
    if len(user) > limits.NAME_CHARS:
        raise InvalidInput(f"X-Turnseal-User is longer than {limits.NAME_CHARS} characters.")
    return user
