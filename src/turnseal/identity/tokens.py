"""End-user tokens: JWTs from the application's own login."""

import json
from typing import Any, Self

from pydantic import Field, SecretStr, model_validator

from turnseal.errors import InvalidInput, Unauthenticated, Unavailable
from turnseal.identity.principal import DEFAULT_TENANT, Principal
from turnseal.settings import Duration, Section, Url

_LEEWAY = 5  # seconds that the issuer's clock may differ from ours
_PUBLIC_KEY_ALGORITHMS = [
    *(f"{family}{bits}" for family in ("RS", "PS", "ES") for bits in (256, 384, 512)),
    "EdDSA",
]


class TokenSettings(Section):
    secret: SecretStr | None = Field(default=None, min_length=32)
    jwks_url: Url | None = None
    audience: str | None = None
    issuer: str | None = None
    tenant_claim: str | None = None
    roles_claim: str = "roles"
    max_age: Duration = 86400

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if (self.secret is None) == (self.jwks_url is None):
            raise ValueError("give either `secret` or `jwks_url`")
        if self.jwks_url and not self.audience:
            raise ValueError("`jwks_url` needs `audience`, or any other app's tokens would pass")
        return self


class TokenVerifier:
    def __init__(self, settings: TokenSettings) -> None:
        import jwt  # slow to import, and most deployments have no tokens

        self._settings = settings
        secret = settings.secret
        self._secret = secret and jwt.Key.from_secret(secret.get_secret_value(), "HS256")
        self._jwks = jwt.PyJWKClient(settings.jwks_url, timeout=5) if settings.jwks_url else None

    def principal(self, token: str, now: float) -> Principal:
        settings = self._settings
        claims = self._claims(token)
        if now - float(claims["iat"]) > settings.max_age:
            raise Unauthenticated("The token is older than `identity.tokens.max_age`.")
        tenant = _claim(claims, settings.tenant_claim) if settings.tenant_claim else DEFAULT_TENANT
        roles = _claim(claims, settings.roles_claim) or []
        try:
            return Principal(
                claims["sub"], tenant, _names(roles), claims, as_of=float(claims["iat"])
            )
        except (InvalidInput, TypeError) as error:
            raise Unauthenticated(f"The token's claims can't be used: {error}") from None

    def _claims(self, token: str) -> dict[str, Any]:
        import jwt

        settings = self._settings
        try:
            key: Any
            if self._jwks:
                key, algorithms = self._jwks.get_signing_key_from_jwt(token), _PUBLIC_KEY_ALGORITHMS
            else:
                key, algorithms = self._secret, ["HS256"]
            return jwt.decode(
                token,
                key,
                algorithms=algorithms,
                audience=settings.audience,
                issuer=settings.issuer,
                leeway=_LEEWAY,
                options={"require": ["sub", "exp", "iat"]},
            )
        except (jwt.PyJWKClientConnectionError, json.JSONDecodeError, OSError) as error:
            raise Unavailable("The token can't be checked: the JWKS URL failed.") from error
        except jwt.PyJWTError as error:
            raise Unauthenticated(f"The token was refused: {error}.") from None


def _names(roles: Any) -> list[str]:
    if isinstance(roles, dict):  # {"admin": false} must not make an admin
        return [role for role, held in roles.items() if held]
    return roles.split() if isinstance(roles, str) else list(roles)


def _claim(claims: Any, path: str) -> Any:
    """A claim by its whole name, which may be a URL, or else by a dotted path."""
    if path in claims:
        return claims[path]
    for name in path.split("."):
        claims = claims.get(name) if isinstance(claims, dict) else None
    return claims
