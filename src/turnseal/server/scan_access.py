"""Who may call the scan API, and how often."""

import base64
import functools
import hmac
from dataclasses import dataclass

from starlette.requests import Request

from turnseal.guard import Guard
from turnseal.guard.actions import only
from turnseal.guard.vault import StoredVault
from turnseal.identity.credentials import Credential
from turnseal.server import rates, wire
from turnseal.server.admission import Ticket


@dataclass(frozen=True)
class ScanClient:
    may_suppress: bool
    vault: StoredVault


class Access:
    def __init__(self, guard: Guard) -> None:
        self._guard = guard
        self._auth = guard.core.config.auth
        self._rate_limit = guard.core.config.rate_limit

    async def admit(self, request: Request) -> ScanClient:
        if self._rate_limit.enabled:
            await self._count(request)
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

    async def _count(self, request: Request) -> None:
        address = request.client.host if request.client else ""
        allowed = [rates.Allowance("address", address, *self._rate_limit.rate)]
        await Ticket.of(request).screen(
            functools.partial(rates.spend, self._guard.core.store, "", allowed), quick=True
        )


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
