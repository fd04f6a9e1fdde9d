"""A case moves only along its machine's table, by compare-and-swap, and each move is audited."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, replace
from typing import Any, Generic, TypeVar

from turnseal import audit
from turnseal.errors import Conflict, InvalidInput, NotFound
from turnseal.identity import EVERY_TENANT
from turnseal.settings import nearest
from turnseal.store import Owner, Transaction, new_id, tenants
from turnseal.store.clock import is_over

Body = TypeVar("Body")
PAGE = 200


@dataclass(frozen=True, slots=True)
class Case(Generic[Body]):
    id: str
    state: str
    conversation: str
    created_at: float
    expires_at: float | None
    owner: Owner
    body: Body
    machine: "Machine[Body]"


@dataclass(frozen=True)
class Machine(Generic[Body]):
    kind: str
    body: type[Body]
    start: str
    moves: Mapping[str, Set[str]]
    lapses: Mapping[str, str]  # where a state goes by itself when its time is up

    @property
    def states(self) -> set[str]:
        return {self.start}.union(*self.moves.values())

    def open(
        self,
        tx: Transaction,
        owner: Owner,
        body: Body,
        *,
        conversation: str,
        digest: bytes,
        lifetime: float | None,
    ) -> Case[Body]:
        id, expires_at = new_id(self.kind), None if lifetime is None else tx.now + lifetime
        tx.run(
            "INSERT INTO cases (id, tenant, principal, kind, state, conversation, digest,"
            " created_at, since, expires_at, body) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            *(id, owner.tenant, owner.principal, self.kind, self.start, conversation, digest),
            *(tx.now, tx.now, expires_at, owner.encrypt(body)),
        )
        tx.precious = True
        audit.record(tx, owner, self.kind, id, state=self.start, conversation=conversation)
        return Case(id, self.start, conversation, tx.now, expires_at, owner, body, self)

    def get(self, tx: Transaction, id: str) -> Case[Body] | None:
        found = self.select(tx, "id = ?", id) if id.isidentifier() else []
        return found[0] if found else None

    def select(self, tx: Transaction, where: str, *values: object) -> list[Case[Body]]:
        """Cases as they stand now: one whose time is up lapses as it is read."""
        rows = tx.all(
            "SELECT id, state, conversation, created_at, expires_at, since, body,"
            " tenant, principal,"
            # With its row, or an erasure in between would pair it with a new key.
            " (SELECT secret FROM principals p"
            " WHERE p.tenant = cases.tenant AND p.principal = cases.principal)"
            f" FROM cases WHERE kind = ? AND {where}",
            self.kind,
            *values,
        )
        cases = []
        for id, state, place, at, until, since, body, tenant, principal, secret in rows:
            if secret:
                owner = tx.store.unlock(tenant, principal, secret)
                case = Case(
                    id, state, place, at, until, owner, owner.decrypt(body, self.body), self
                )
                cases += self._lapse(tx, case) if is_over(since, until, tx.now) else [case]
        return cases

    def owned(self, tx: Transaction, owner: Owner, id: str) -> Case[Body]:
        case = self.get(tx, id)
        if case is None or case.owner.principal != owner.principal:
            raise NotFound(f"This caller has no {self.kind} {id[:60]!r}.")
        return case

    def page(
        self, tx: Transaction, among: Sequence[str], state: str, after: str
    ) -> list[Case[Body]]:
        """Oldest first. For the next page, pass the last one's id as `after`."""
        if state not in self.states:
            raise InvalidInput(f"Unknown status; {nearest(state, self.states)}")
        if len(among) > 1 or EVERY_TENANT in among:
            tx.lock("several tenants")  # lapses lock them in no set order, so two would deadlock
        while self.lapse_due(tx, among):
            pass
        theirs, values = tenants.among(among)
        where = f"state = ? AND id > ? AND {theirs} ORDER BY id LIMIT {PAGE}"
        return self.select(tx, where, state, after if after.isidentifier() else "", *values)

    def lapse_due(self, tx: Transaction, among: Sequence[str] = (EVERY_TENANT,)) -> bool:
        """Let one case lapse that nobody has looked at, if there is one."""
        theirs, values = tenants.among(among)
        return bool(self.select(tx, f"expires_at <= ? AND {theirs} LIMIT 1", tx.now, *values))

    def move(
        self,
        tx: Transaction,
        case: Case[Body],
        to: str,
        *,
        lifetime: float | None = None,
        body: Body | None = None,
        **detail: Any,
    ) -> Case[Body]:
        if to not in self.moves.get(case.state, ()):
            raise Conflict(f"{case.id} is {case.state}, so it can't become {to}.")
        tx.lock_tenant(case.owner.tenant)  # before the row, as every other writer does
        if to in ("approved", "executed"):
            tx.store.time.check()
            if case.expires_at is not None and case.expires_at <= tx.now:
                raise Conflict(f"The time of {case.id} ran out, so it can't become {to}.")
        expires_at = None if lifetime is None else tx.now + lifetime
        tx.precious = True
        swapped = tx.run(
            "UPDATE cases SET state = ?, since = ?, expires_at = ? WHERE id = ? AND state = ?",
            *(to, tx.now, expires_at, case.id, case.state),
        )
        if not swapped:
            raise Conflict(f"{case.id} is no longer {case.state}: someone else acted first.")
        if body is not None:
            tx.run("UPDATE cases SET body = ? WHERE id = ?", case.owner.encrypt(body), case.id)
        detail |= {"state": to, "was": case.state, "conversation": case.conversation}
        audit.record(tx, case.owner, self.kind, case.id, **detail)
        return replace(case, state=to, expires_at=expires_at, body=body or case.body)

    def amend(self, tx: Transaction, case: Case[Body], body: Body) -> Case[Body]:
        """Change what a case holds, if it is still in the same state."""
        tx.lock_tenant(case.owner.tenant)
        sql = "UPDATE cases SET body = ? WHERE id = ? AND state = ?"
        if not tx.run(sql, case.owner.encrypt(body), case.id, case.state):
            raise Conflict(f"{case.id} is no longer {case.state}: someone else acted first.")
        audit.record(tx, case.owner, self.kind, case.id, amended=True)
        return replace(case, body=body)

    def _lapse(self, tx: Transaction, case: Case[Body]) -> list[Case[Body]]:
        try:
            return [self.move(tx, case, self.lapses[case.state])]
        except Conflict:
            return self.select(tx, "id = ?", case.id)
