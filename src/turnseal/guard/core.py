"""The parts of a guard, put together once from its config."""

import asyncio
import functools
import os
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any, TypeVar

from turnseal.audit import Event
from turnseal.audit.tallies import Tallies
from turnseal.config import Config
from turnseal.endpoint import Endpoint
from turnseal.gate import Gate
from turnseal.gate.proposal import Proposal, Proposer
from turnseal.gate.trail import Risk
from turnseal.guard import counting, outlet, queue
from turnseal.guard.background import Background
from turnseal.guard.batch import Batch
from turnseal.guard.herald import Herald
from turnseal.guard.screen import Screen
from turnseal.guard.state import Visit
from turnseal.history import turns
from turnseal.identity import Caller, Principal
from turnseal.identity.sources import Source
from turnseal.memory.summaries import Ask
from turnseal.store import Store, Transaction, conversations, waiting
from turnseal.trajectory import account

T = TypeVar("T")
InThread = Callable[[Callable[[], Any]], Awaitable[Any]]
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
        self,
        config: Config,
        store: Store,
        *,
        roles: Source | None = None,
        facts: Mapping[str, Source] | None = None,
        memory_model: Ask | None = None,
    ) -> None:
        self.config = config
        self.store = store
        self.enforced = config.mode == "enforce"
        self.gate = Gate(config, self.enforced)
        sources = {**config.facts, **(facts or {})}
        self.proposer = Proposer(config, roles or config.identity.roles, sources)
        self.background = Background()
        self.tallies = Tallies(store)
        self.herald = Herald(config, store)
        store.watchers = [self._watch, self.herald.watch]
        self._memory_model = memory_model
        self._tightens = any(rule.from_level for rule in config.tools.values())
        slow = (config.memory.enabled, config.history.compact_after, sources)
        self.is_quick = store.embedded and not any(slow) and not self.proposer.roles
        self._batch = Batch(store) if self.is_quick else None

    def _watch(self, tx: Transaction, event: Event) -> None:
        queue.watch(tx, event, self.config.trajectory)
        tx.afterwards.append(functools.partial(counting.count, self.tallies, event))

    @cached_property
    def screen(self) -> Screen | None:
        return Screen(self.config) if self.config.detectors else None

    def memory_model(self, requested: str | None = None) -> Ask | None:
        """What extracts and summarises: as configured, or else the turn's own upstream model."""
        ask, name = self._memory_model, self.config.memory.model.name or requested
        if ask is None and name and self._endpoint:
            ask = functools.partial(self._endpoint.say, name)
        screen = self.screen
        return functools.partial(outlet.masked, screen, ask) if ask and screen else ask

    @cached_property
    def _endpoint(self) -> Endpoint | None:
        model, upstream = self.config.memory.model, self.config.server.upstream
        key = model.key.get_secret_value() if model.key else None
        if model.url:
            return Endpoint(model.url, key, model.timeout)
        key = key or os.environ.get("TURNSEAL_UPSTREAM_KEY")
        return Endpoint(upstream, key, model.timeout) if upstream else None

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
            if self._tightens and not conversation.turns:  # it has no score of its own
                score = account.read(tx, owner, self.config.trajectory.account).score
                visit.place.trail.risk = Risk(self.config.trajectory.raised(score), round(score, 3))
            yield visit
            visit.save()

    async def run(
        self,
        step: Callable[[], T],
        *,
        small: bool = False,
        scans: bool = True,
        in_thread: InThread = asyncio.to_thread,
    ) -> T:
        """Run a step from async code. A thread would cost more than a `small` one does, unless it
        `scans` with the detectors, or may wait for a source, a model or the network."""
        if small and self._batch and not (scans and self.screen):
            with suppress(waiting.Busy):
                return await self._batch.run(step)
        result: T = await in_thread(step)
        return result
