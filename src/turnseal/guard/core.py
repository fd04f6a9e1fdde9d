"""The parts of a guard, put together once from its config."""

import asyncio
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import TypeVar

from turnseal.config import Config
from turnseal.gate import Gate
from turnseal.gate.proposal import Proposal, Proposer
from turnseal.guard.screen import Screen
from turnseal.guard.state import Visit
from turnseal.history import turns
from turnseal.identity import Caller, Principal
from turnseal.identity.sources import Source
from turnseal.store import Store, conversations

T = TypeVar("T")
Who = Principal | Caller


def as_caller(who: Who) -> Caller:
    if not isinstance(who, Who):
        raise TypeError(f"Expected a Principal, such as Principal(id='ana'), not {who!r}.")
    return who if isinstance(who, Caller) else Caller(who)


def has_effect(call: Proposal) -> bool:
    """Whether the record of this call must survive a power cut."""
    return call.rule is not None and call.rule.effect != "read"


class Core:
    def __init__(
        self, config: Config, store: Store, roles: Source | None, facts: Mapping[str, Source]
    ) -> None:
        self.config = config
        self.store = store
        self.enforced = config.mode == "enforce"
        self.gate = Gate(config, self.enforced)
        self.proposer = Proposer(config, roles or config.identity.roles, {**config.facts, **facts})
        self.screen = Screen(config.scanning) if config.detectors else None
        asks_outside = self.proposer.roles or self.proposer.facts
        self._quick = store.embedded and not self.screen and not asks_outside

    def tags(self, caller: Caller) -> tuple[str, ...]:
        return self.config.history.documents if caller.documents is None else caller.documents

    @contextmanager
    def visit(self, principal: Principal, id: str, *, durable: bool = False) -> Iterator[Visit]:
        """Change one of the principal's conversations, all or nothing."""
        with self.store.transaction(durable=durable) as tx:
            owner = principal.owner(tx)
            tx.lock(id if id.isidentifier() else "")
            conversation = conversations.get(tx, owner, id)
            if turns.is_expired(conversation, tx.now, self.config.history.retention):
                raise turns.expired()
            visit = Visit.begin(tx, owner, conversation)
            yield visit
            visit.save()

    async def run(self, step: Callable[[], T], *, small: bool = False) -> T:
        """Run a step from async code. A thread would cost more than the quickest steps do."""
        return step() if small and self._quick else await asyncio.to_thread(step)
