"""Who is operating. A credential is checked again for every action."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import get_args

from turnseal import audit
from turnseal.audit import search
from turnseal.audit.search import Part
from turnseal.cases import Case, Machine
from turnseal.cases.machine import Body
from turnseal.errors import Denied, InvalidInput, NotFound
from turnseal.identity import DEFAULT_TENANT, EVERY_TENANT, Principal, credentials, sessions
from turnseal.identity.credentials import Credential, Kind, Rights
from turnseal.identity.principal import check_name
from turnseal.store import Store, Transaction
from turnseal.store.tenants import PROBE_TENANT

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
        me = None
        try:
            with self.store.transaction(durable=needed != "viewer") as tx:
                _check(me := self._holder(tx), needed, kinds)
                yield tx, me
        except Denied as refusal:  # the attempt was undone, so it gets a transaction of its own
            if me is not None:
                with self.store.transaction() as tx:
                    audit.record(
                        tx, tx.owner(me.tenant), "access", "", refused=str(refusal), by=me.name
                    )
            raise

    def _holder(self, tx: Transaction) -> Credential:
        if self.secret is None:
            return _OWN_CODE
        source = sessions if self.secret.startswith(sessions.PREFIX) else credentials
        holder: Credential = source.verify(tx, self.secret)
        return holder


def _check(me: Credential, needed: Rights, kinds: tuple[Kind, ...]) -> None:
    if me.kind not in kinds:
        raise Denied(f"This needs a credential of kind {' or '.join(kinds)}.", rule="caller")
    if me.kind == "operator" and not may(me, needed):
        raise Denied(f"This needs {needed} rights; {me.name} is {me.rights}.", rule="caller")


def may(me: Credential, needed: Rights) -> bool:
    return _RIGHTS.index(me.rights) >= _RIGHTS.index(needed)


def reaches(me: Credential, tenant: str) -> bool:
    return (me.tenant == EVERY_TENANT and tenant != PROBE_TENANT) or tenant in me.tenants


def require(me: Credential, tenant: str) -> None:
    if not reaches(me, tenant):
        names = ", ".join(f"the tenant {name!r}" for name in me.tenants)
        raise Denied(f"{me.name} operates only {names}.", rule="caller")


def spelt_out(tx: Transaction, tenants: Sequence[str]) -> Sequence[str]:
    """With the name of every tenant that has events in place of `*`."""
    if EVERY_TENANT not in tenants:
        return tenants
    return [name for name in search.distinct(tx, "chain", Part("1 = 1")) if name != PROBE_TENANT]


def tenant_of(tx: Transaction, me: Credential, user: str, named: str | None) -> str:
    """The tenant of the user whom an operator means. A guess could stop the wrong person."""
    name, mine = Principal(user).name, spelt_out(tx, me.tenants) if named is None else ()
    known = [tenant for tenant in mine if tx.owner_of(tenant, tx.store.pseudonym(tenant, name))]
    if len(known) > 1:
        raise InvalidInput(f"{user!r} is a user in several tenants. Name one: {', '.join(known)}.")
    return known[0] if known else tenant_for(me, named)


def tenant_for(me: Credential, named: str | None) -> str:
    """The one tenant that an operator means, whether or not they name it."""
    if named is None and me.also:
        raise InvalidInput(f"Name one of your tenants: {', '.join(me.tenants)}.")
    if named is None:
        return DEFAULT_TENANT if me.tenant == EVERY_TENANT else me.tenant
    check_name("tenant", named)
    require(me, named)
    return named


def within_reach(tx: Transaction, me: Credential, machine: Machine[Body], id: str) -> Case[Body]:
    case = machine.get(tx, id)
    if case is None or not reaches(me, case.owner.tenant):
        raise NotFound(f"There is no {machine.kind} {id[:60]!r}.")
    return case


def is_own(me: Credential, user: str) -> bool:
    return me.kind == "operator" and user.casefold() == me.name.casefold()


def refuse_own_request(me: Credential, user: str) -> None:
    if is_own(me, user):
        raise Denied("Nobody approves their own request.", rule="approver")
