"""From the secret on a request to its caller."""

import hmac

from turnseal.errors import Denied, Unauthenticated
from turnseal.identity import credentials
from turnseal.identity.credentials import Credential
from turnseal.identity.principal import Caller, Principal
from turnseal.identity.sources import Source
from turnseal.identity.tokens import TokenSettings, TokenVerifier
from turnseal.settings import Section
from turnseal.store import Store

DEFAULT_KEY = Credential("application", "default")


class IdentitySettings(Section):
    tokens: TokenSettings | None = None
    roles: Source | None = None


class Authenticator:
    def __init__(self, store: Store, settings: IdentitySettings, api_key: str | None) -> None:
        self._store = store
        self._tokens = TokenVerifier(settings.tokens) if settings.tokens else None
        self._api_key = api_key.encode() if api_key else None

    def identify(self, secret: str) -> Credential | Caller:
        """An application's credential, or the end user that a token names."""
        if not secret:
            raise Unauthenticated("Send a key as `Authorization: Bearer KEY` or in `x-api-key`.")
        if self.is_default(secret):
            return DEFAULT_KEY
        if self._tokens and secret.count(".") == 2:
            return Caller(self.principal(secret), "end_user")
        with self._store.transaction(write=False) as tx:
            return credentials.verify(tx, secret)

    def is_default(self, secret: str) -> bool:
        given = secret.encode(errors="replace")
        return self._api_key is not None and hmac.compare_digest(given, self._api_key)

    def principal(self, token: str) -> Principal:
        if self._tokens is None:
            raise Unauthenticated("User tokens are off: `identity.tokens` is not set.")
        return self._tokens.principal(token, self._store.clock())


def acting_for(identity: Credential | Caller, user: str | None) -> Caller:
    if isinstance(identity, Credential):
        return identity.caller(user)
    if user not in (None, identity.principal.id):
        raise Denied("An end-user token can't name another user.", rule="caller")
    return identity
