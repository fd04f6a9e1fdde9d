"""From the secret on a request to its caller."""

import hmac

from turnseal.errors import Denied, Unauthenticated
from turnseal.identity import credentials
from turnseal.identity.credentials import Credential
from turnseal.identity.principal import Caller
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
        if self._api_key and hmac.compare_digest(secret.encode(), self._api_key):
            return DEFAULT_KEY
        if self._tokens and secret.count(".") == 2:
            return Caller(self._tokens.principal(secret, self._store.clock()), "end_user")
        with self._store.transaction(write=False) as tx:
            return credentials.verify(tx, secret)


def acting_for(identity: Credential | Caller, user: str | None) -> Caller:
    if isinstance(identity, Credential):
        return identity.caller(user)
    if user not in (None, identity.principal.id):
        raise Denied("An end-user token can't name another user.", rule="caller")
    return identity
