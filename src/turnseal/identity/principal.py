"""The end user, and the caller that speaks for them."""

import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Literal

from turnseal import limits
from turnseal.errors import InvalidInput
from turnseal.store import Owner, Transaction
from turnseal.store.tenants import EVERY_TENANT, PROBE_TENANT

DEFAULT_TENANT = "default"

UnknownTurns = Literal["refuse", "drop", "quote"]
_PROBING = ContextVar("turnseal_probing", default=False)


@contextmanager
def probing() -> Iterator[None]:
    """Only in here can the self-tests' tenant be named. No operator would see a user who had it."""
    token = _PROBING.set(True)
    try:
        yield
    finally:
        _PROBING.reset(token)


def check_name(what: str, name: object) -> None:
    if not isinstance(name, str) or not name.strip() or len(name) > limits.NAME_CHARS:
        raise InvalidInput(f"A {what} must be text of 1 to {limits.NAME_CHARS} characters.")
    if not name.isprintable() and any(c < " " or "\ud800" <= c <= "\udfff" for c in name):
        raise InvalidInput(f"A {what} can't hold control characters.")
    if name == PROBE_TENANT and what == "tenant" and not _PROBING.get():
        raise InvalidInput(f"The tenant {PROBE_TENANT!r} is reserved for `turnseal doctor`.")


@dataclass(frozen=True, slots=True)
class Principal:
    """An authenticated end user. Build it from your own login, never from the conversation."""

    id: str
    tenant: str = DEFAULT_TENANT
    roles: Collection[str] = ()
    claims: Mapping[str, Any] = field(default_factory=dict)
    as_of: float = field(default_factory=time.time, compare=False)  # when `roles` were true
    named: bool = True  # False when an application key stands in for users that it didn't name

    def __post_init__(self) -> None:
        check_name("user id", self.id)
        check_name("tenant", self.tenant)
        if self.tenant == EVERY_TENANT:
            raise InvalidInput(f"A tenant can't be called {EVERY_TENANT!r}.")
        if isinstance(self.roles, str) or not all(isinstance(role, str) for role in self.roles):
            raise InvalidInput("`roles` must be a list of names.")

    @property
    def name(self) -> str:
        """Keeps users and keys apart, whatever they are called."""
        return f"{'user' if self.named else 'key'}:{self.id}"

    def owner(self, tx: Transaction) -> Owner:
        return tx.owner(self.tenant, self.name)


@dataclass(frozen=True, slots=True)
class Caller:
    """An authenticated request: whom it is for, and how far its sender is trusted.

    An agent is an application key tied to one user. Settings left None follow the config.
    """

    principal: Principal
    kind: Literal["application", "agent", "end_user"] = "application"
    unknown_turns: UnknownTurns | None = None
    documents: tuple[str, ...] | None = None
    utility: bool = False  # all its requests to the gateway are for titles, summaries and the like
