"""Request rates, counted in the store so that they hold across workers."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from turnseal.errors import RateLimited
from turnseal.identity import Caller, Principal
from turnseal.identity.credentials import Credential
from turnseal.server_settings import Rate
from turnseal.store import Store, quotas


class Allowance(NamedTuple):
    per: str
    name: str
    most: int
    seconds: int


def allowances(
    rates: Iterable[Rate], identity: Credential | Caller, principal: Principal
) -> list[Allowance]:
    names = {"tenant": principal.tenant}
    if isinstance(identity, Credential):
        names["key"] = identity.name
    if principal.named:
        names["user"] = principal.id
    applying = (rate for rate in rates if rate.per in names)
    return [Allowance(r.per, names[r.per], r.max, math.ceil(r.window)) for r in applying]


def spend(store: Store, tenant: str, allowed: Iterable[Allowance]) -> None:
    """All or nothing, so that one user's refused requests don't use up their key's rate."""
    with store.transaction() as tx:
        for per, name, most, seconds in allowed:
            counter = store.pseudonym(tenant, f"rate:{most}:{seconds}:{per}:{name}")
            if quotas.spend(tx, tenant, counter, seconds) > most:
                left = math.ceil(seconds - tx.now % seconds)
                raise RateLimited(
                    f"The rate limit is {most:,} requests in {seconds:,} s for each {per}."
                    f" Try again in {left} s.",
                    left,
                )
