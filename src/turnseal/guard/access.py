"""Who is operating. A credential is checked again for every action."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import get_args

from turnseal.cases import Case, Machine
from turnseal.cases.machine import Body
from turnseal.errors import Denied, NotFound
from turnseal.identity import EVERY_TENANT, credentials
from turnseal.identity.credentials import Credential, Kind, Rights
from turnseal.store import Store, Transaction

_RIGHTS: tuple[Rights, ...] = get_args(Rights)
_OWN_CODE = Credential("operator", "application", EVERY_TENANT, "approver")


@dataclass(frozen=True)
class Access:
    store: Store
    secret: str | None  # None for the application's own code, in the few things that it may do

    @contextmanager
    def acting(
        self, needed: Rights, kinds: tuple[Kind, ...] = ("operator",)
    ) -> Iterator[tuple[Transaction, Credential]]:
        with self.store.transaction(durable=needed != "viewer") as tx:
            me = _OWN_CODE if self.secret is None else credentials.verify(tx, self.secret)
            if me.kind not in kinds:
                raise Denied(
                    f"This needs a credential of kind {' or '.join(kinds)}.", rule="caller"
                )
            if me.kind == "operator" and _RIGHTS.index(me.rights) < _RIGHTS.index(needed):
                raise Denied(
                    f"This needs {needed} rights; {me.name} is {me.rights}.", rule="caller"
                )
            yield tx, me


def reaches(me: Credential, tenant: str) -> bool:
    return me.tenant == EVERY_TENANT or tenant in me.tenants


def require(me: Credential, tenant: str) -> None:
    if not reaches(me, tenant):
        names = ", ".join(f"the tenant {name!r}" for name in me.tenants)
        raise Denied(f"{me.name} operates only {names}.", rule="caller")


def within_reach(tx: Transaction, me: Credential, machine: Machine[Body], id: str) -> Case[Body]:
    case = machine.get(tx, id)
    if case is None or not reaches(me, case.owner.tenant):
        raise NotFound(f"There is no {machine.kind} {id[:60]!r}.")
    return case


def refuse_own_request(me: Credential, user: str) -> None:
    if me.kind == "operator" and user.casefold() == me.name.casefold():
        raise Denied("Nobody approves their own request.", rule="approver")
