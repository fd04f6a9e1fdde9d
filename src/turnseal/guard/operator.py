"""What operators do."""

from turnseal import audit, limits
from turnseal.errors import Conflict, Denied, InvalidInput, NotFound
from turnseal.gate import Approval, approvals, controls
from turnseal.gate.approvals import Verdict
from turnseal.gate.controls import Control, Kind
from turnseal.guard.access import (
    Access,
    reaches,
    refuse_own_request,
    require,
    tenant_for,
    tenant_of,
    within_reach,
)
from turnseal.guard.audit_log import AuditLog
from turnseal.guard.browsing import Browser
from turnseal.guard.casework import PolicyService
from turnseal.guard.core import Core
from turnseal.guard.repair import Repair
from turnseal.guard.review import Review
from turnseal.identity import EVERY_TENANT, Principal, credentials
from turnseal.identity.credentials import Credential
from turnseal.settings import nearest, seconds
from turnseal.store import Store
from turnseal.trajectory import account


def first_operator(store: Store, name: str) -> str:
    """Make the first credential, an admin of every tenant. Only an admin can make the rest."""
    with store.transaction(durable=True) as tx:
        if credentials.any_exists(tx, "operator"):
            raise Denied(
                "An operator exists already, and only an admin can add one.", rule="caller"
            )
        return credentials.create(tx, Credential("operator", name, EVERY_TENANT, "admin"), by=name)


class Operator:
    def __init__(self, core: Core, secret: str) -> None:
        self.core, self._store, self._config = core, core.store, core.config
        self.access = access = Access(core.store, secret)
        self._acting = access.acting
        self.memory = Repair(core, access)
        self.browser = Browser(access)
        self.review = Review(core, access)
        self.audit = AuditLog(core, access)
        self.policy_service = PolicyService(core, secret)

    def me(self) -> Credential:
        with self._acting("viewer") as (_, me):
            return me

    def approvals(self, status: str = "pending", *, after: str = "") -> list[Approval]:
        """A page of approvals, oldest first. For the next, pass the last one's id as `after`."""
        with self._acting("viewer") as (tx, me):
            return list(map(approvals.view, approvals.MACHINE.page(tx, me.tenants, status, after)))

    def enter(self, tenant: str | None, action: str) -> tuple[str, str]:
        """Before an admin reads or changes users' own data: the tenant, and the admin's name."""
        with self._acting("admin") as (tx, me):
            tenant = tenant_for(me, tenant or None)
            audit.record(tx, tx.owner(tenant), "access", "", action=action, by=me.name)
        return tenant, me.name

    def approval(self, id: str) -> Approval:
        with self._acting("viewer") as (tx, me):
            return approvals.view(within_reach(tx, me, approvals.MACHINE, id))

    def case(self, id: str) -> Approval:
        with self._acting("viewer") as (tx, me):
            return approvals.view(within_reach(tx, me, approvals.CASES, id))

    def approve(self, id: str) -> Approval:
        return self._settle(id, "approved")

    def reject(self, id: str) -> Approval:
        return self._settle(id, "rejected")

    def skip(self, id: str) -> Approval:
        return self._settle(id, "skipped")

    def freeze(self, reason: str = "", *, tenant: str | None = None) -> Control:
        return self._impose("freeze", reason, tenant)

    def kill(
        self, reason: str = "", *, user: str | None = None, tenant: str | None = None
    ) -> Control:
        return self._impose("kill", reason, tenant, user)

    def grant(
        self,
        tool: str,
        duration: str = "15m",
        reason: str = "",
        *,
        user: str | None = None,
        tenant: str | None = None,
    ) -> Control:
        if tool not in self._config.tools:
            hint = nearest(tool, self._config.tools) if self._config.tools else "it lists none"
            raise InvalidInput(f"The policy has no tool {tool!r}; {hint}")
        try:
            lifetime = seconds(duration)
        except ValueError as error:
            raise InvalidInput(f"{error}.") from None
        if lifetime > limits.GRANT_SECONDS:
            raise InvalidInput("A grant lasts at most 24h.")
        return self._impose("grant", reason, tenant, user, tool, lifetime)

    def controls(self) -> list[Control]:
        with self._acting("viewer") as (tx, me):
            listing = controls.listing(tx)
            return [c for c in listing if c.tenant == EVERY_TENANT or reaches(me, c.tenant)]

    def misses(self, control: Control) -> bool:
        """Whether nobody that it covers has a conversation, as after a misspelt name."""
        with self._acting("viewer") as (tx, _):
            if control.user is None:
                sql = "SELECT 1 FROM principals WHERE tenant = ? AND principal > '' LIMIT 1"
                return control.tenant != EVERY_TENANT and not tx.one(sql, control.tenant)
            # A rule may have stopped a key that named no user.
            names = (
                tx.store.pseudonym(control.tenant, f"{p}{control.user}") for p in ("user:", "")
            )
            sql = "SELECT 1 FROM conversations WHERE principal IN (?, ?) LIMIT 1"
            return not tx.one(sql, *names)

    def lift(self, id: str) -> Control:
        # Ending a grant only tightens, so whoever may give one may end it.
        with self._acting("approver" if id.startswith("grant_") else "admin") as (tx, me):
            for control in controls.listing(tx):
                if control.id == id and reaches(me, control.tenant):
                    controls.lift(tx, control, by=me.name)
                    return control
        raise NotFound(f"No freeze, kill switch or grant {id[:60]!r} is in force in your tenant.")

    def account(self, user: str, *, tenant: str | None = None, clear: bool = False) -> float:
        """A user's account score, which `clear` then sets to zero."""
        with self._acting("approver" if clear else "viewer") as (tx, me):
            tenant = tenant_of(tx, me, user, tenant or None)
            owner = tx.owner_of(tenant, tx.store.pseudonym(tenant, Principal(user, tenant).name))
            if owner is None:
                raise NotFound(f"The tenant {tenant!r} has never seen a user {user!r}.")
            tx.lock_tenant(tenant)
            score = account.read(tx, owner, self._config.trajectory.account).score
            if clear:
                account.write(tx, owner, account.Account())
                audit.record(tx, owner, "account", "", cleared=score, by=me.name)
        return round(score, 3)

    def events(self, subject: str) -> list[audit.Event]:
        with self._acting("viewer") as (tx, me):
            return [event for event in audit.about(tx, subject) if reaches(me, event.tenant)]

    def credentials(self) -> list[Credential]:
        with self._acting("admin") as (tx, me):
            return [c for c in credentials.listing(tx).values() if _manages(me, c)]

    def add_credential(self, credential: Credential) -> str:
        with self._acting("admin") as (tx, me):
            for tenant in credential.tenants:
                tenant_for(me, tenant)
            return credentials.create(tx, credential, by=me.name)

    def revoke_credential(self, name: str) -> None:
        with self._acting("admin") as (tx, me):
            if name == me.name:  # the last admin would leave the store to whoever came first
                raise Denied("Revoke a credential with another admin's.", rule="caller")
            tx.lock("credentials")
            listing = credentials.listing(tx).values()
            if not any(c.name == name and _manages(me, c) for c in listing):
                raise NotFound(f"There is no credential named {name!r}.")
            credentials.revoke(tx, name, by=me.name)

    def rotate_keys(self, *, retire: bool = False) -> None:
        """Start new keys. With `retire`, forget the old ones instead, which voids their seals."""
        with self._acting("admin") as (tx, me):
            require(me, EVERY_TENANT)
            tx.lock("keys")
            if not retire:
                self._store.keys.rotate()
            elif [key.id for key in self._store.keys.contents().keys["wrap"]] == [
                tx.wrapping_key()
            ]:
                raise Conflict("There are no old keys to retire. Run `turnseal keys rotate` first.")
            state = "retired" if retire else "rotated"
            audit.record(tx, tx.owner(EVERY_TENANT), "keys", "", state=state, by=me.name)
        self._store.rewrap()
        if retire:
            self._store.keys.retire()

    def _settle(self, id: str, verdict: Verdict) -> Approval:
        with self._acting("approver") as (tx, me):
            case = within_reach(tx, me, approvals.MACHINE, id)
            if verdict == "approved" and case.body.approver == "user":
                raise Denied(f"Only the user can confirm {id}.", rule="approver")
            if verdict == "approved":
                refuse_own_request(me, case.body.user)
            return approvals.settle(tx, case, verdict, self._config.approvals, by=me.name)

    def _impose(
        self,
        kind: Kind,
        reason: str,
        tenant: str | None,
        user: str | None = None,
        tool: str | None = None,
        lifetime: float | None = None,
    ) -> Control:
        with self._acting("approver") as (tx, me):
            if user is None:
                # What stops things reaches as far as the operator does. A grant never defaults so.
                wide = tenant is None and kind != "grant" and not me.also
                owner = tx.owner(me.tenant if wide else tenant_for(me, tenant))
            else:
                if kind == "grant":
                    refuse_own_request(me, user)
                owner = Principal(user, tenant_of(tx, me, user, tenant)).owner(tx)
            return controls.impose(
                tx, owner, kind, by=me.name, reason=reason, tool=tool, lifetime=lifetime
            )


def _manages(me: Credential, other: Credential) -> bool:
    return all(reaches(me, tenant) for tenant in other.tenants)
