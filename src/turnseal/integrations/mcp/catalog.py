"""The tools of all the servers, under the names that the client and the policy use."""

import asyncio
import contextlib
import functools
import logging
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace

from turnseal import audit
from turnseal.errors import Denied, NotFound, TurnsealError, UpstreamError
from turnseal.guard.core import Core
from turnseal.identity import DEFAULT_TENANT
from turnseal.integrations.mcp import screening
from turnseal.integrations.mcp.pins import Change, Definitions, Pins
from turnseal.integrations.mcp.upstream import INSTRUCTIONS, Upstream
from turnseal.parsing import Json
from turnseal.store import new_id

_PATIENCE = 10  # seconds
_alerts = logging.getLogger("turnseal.alerts")
_log = logging.getLogger("turnseal.mcp")


@dataclass(frozen=True)
class Entry:
    upstream: Upstream
    definition: Json  # as the server gave it
    shown: Json  # scanned, and under its public name
    change: Change | None
    alert: str = ""  # the id under which the change was recorded


class Catalog:
    def __init__(
        self,
        core: Core,
        upstreams: Sequence[Upstream],
        pins: Pins,
        on_change: Callable[[], Awaitable[None]],
    ) -> None:
        self._core, self._pins, self._on_change = core, pins, on_change
        self._entries: dict[Upstream, dict[str, Entry]] = {upstream: {} for upstream in upstreams}
        self._locks = {upstream: asyncio.Lock() for upstream in upstreams}
        self._announced = asyncio.Event()
        self._looking: asyncio.Task[None] | None = None
        for upstream in upstreams:
            upstream.on_change = self._announced.set

    def tools(self) -> list[Json]:
        names = dict.fromkeys(name for entries in self._entries.values() for name in entries)
        found = (self.offers(name) for name in names if self.is_listed(name))
        return [entries[0].shown for entries in found if len(entries) == 1]

    def is_listed(self, name: str) -> bool:
        """False for what the policy denies to everyone, whatever the arguments."""
        rule = self._core.config.tools.get(name)
        if name == INSTRUCTIONS or not self._core.enforced:
            return name != INSTRUCTIONS
        needed = (rule.require, rule.allow if rule.otherwise == "deny" else None) if rule else ()
        return rule is not None and not any(e and e.source.strip() == "false" for e in needed)

    def instructions(self) -> str | None:
        return "\n\n".join(entry.shown["text"] for entry in self.offers(INSTRUCTIONS)) or None

    def offers(self, name: str) -> list[Entry]:
        return [e for e in self._named(name) if not (e.change and self._core.enforced)]

    def clashes(self) -> list[str]:
        names = {name for entries in self._entries.values() for name in entries}
        found = {name: self.offers(name) for name in sorted(names) if self.is_listed(name)}
        return [_clash(name, entries) for name, entries in found.items() if len(entries) > 1]

    async def find(self, name: str) -> Entry:
        """The one tool that may be called by this name now."""
        for entry in self.offers(name) or self._named(name):
            upstream = entry.upstream
            if upstream.stale or entry.change:
                await self.refresh(upstream)
            elif self._locks[upstream].locked():
                async with self._locks[upstream]:
                    pass  # what is being read may withhold it
        found = self.offers(name) if name != INSTRUCTIONS else []
        if len(found) == 1:
            return found[0]
        if found:
            raise Denied(_clash(name, found), rule="clash")
        for entry in self._named(name):
            if entry.change:
                message = f"{name} is withheld: it {entry.change.kind}, and nobody has accepted it."
                raise Denied(message, rule="pins", id=entry.alert)
        raise NotFound(f"No server offers a tool called {name[:100]!r}.")

    async def start(self) -> list[TurnsealError]:
        """With no lock file, pin all the servers or none. Later, deleting it accepts nothing."""
        if not self._pins.exist():
            offered: dict[str, Definitions] = {}

            async def read(upstream: Upstream) -> None:
                offered[upstream.name] = await upstream.definitions()

            if failures := await self._for_each(read):
                return failures
            await asyncio.to_thread(self._pin, offered)
        return await self._for_each(self.refresh)

    async def refresh(self, upstream: Upstream) -> None:
        async with self._locks[upstream]:
            before = self.tools()
            offered = await upstream.definitions()
            try:
                self._entries[upstream] = await asyncio.to_thread(self._review, upstream, offered)
            except BaseException:
                upstream.stale = True
                raise
            changed = self.tools() != before
        if changed:
            await self._on_change()

    async def _for_each(self, step: Callable[[Upstream], Awaitable[None]]) -> list[TurnsealError]:
        """One server's failure leaves the others usable."""
        failures: list[TurnsealError] = []

        async def attempt(upstream: Upstream) -> None:
            try:
                await step(upstream)
            except TurnsealError as error:
                failures.append(error)

        await asyncio.gather(*map(attempt, self._entries))
        return failures

    async def freshen(self) -> None:
        """Look again, but not for long: a server that hangs keeps the tools that it had."""
        if self._looking is None or self._looking.done():
            self._looking = asyncio.create_task(self._look())
        await asyncio.wait([self._looking], timeout=_PATIENCE)

    async def watch(self) -> None:
        while True:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(self._core.config.mcp.refresh):
                    await self._announced.wait()
            self._announced.clear()
            await self._look()
            await asyncio.sleep(0.1)  # a server may announce a change whenever it is asked

    def close(self) -> None:
        if self._looking:
            self._looking.cancel()

    async def _look(self) -> None:
        for failure in await self._for_each(self.refresh):
            _log.warning("%s", failure)

    def _named(self, name: str) -> list[Entry]:
        return [entries[name] for entries in self._entries.values() if name in entries]

    def _pin(self, offered: dict[str, Definitions]) -> None:
        with self._core.store.transaction() as tx:
            tx.lock("mcp pins")  # proxies may start side by side
            if self._pins.create(offered):
                message = "First use: pinned the tools of %s in %s. Review that file and commit it."
                _log.warning(message, ", ".join(sorted(offered)), self._pins.path)

    def _review(self, upstream: Upstream, offered: Definitions) -> dict[str, Entry]:
        changes = {change.name: change for change in self._pins.changes(upstream.name, offered)}
        entries = {}
        for own, definition in offered.items():
            name = own if own == INSTRUCTIONS else upstream.prefix + own
            entry = self._entries[upstream].get(name)
            if entry is None or entry.definition != definition:
                entry = Entry(upstream, definition, self._shown(upstream, name, definition), None)
            if entry.change != (change := changes.get(own)):
                entry = replace(entry, change=change, alert=self._alert(change) if change else "")
            entries[name] = entry
        return entries

    def _shown(self, upstream: Upstream, name: str, definition: Json) -> Json:
        if name != INSTRUCTIONS and not self.is_listed(name):
            return {}
        # Tasks aren't passed on, so a tool must not offer them.
        prose = {key: value for key, value in definition.items() if key != "execution"}
        try:
            shown, flags = screening.screened(self._core, prose)
        except TurnsealError as error:
            raise UpstreamError(f"{name} of `{upstream.name}` can't be scanned. {error}") from error
        if flags:
            _alerts.warning("%r of `%s` holds a planted instruction.", name, upstream.name)
            with self._core.store.transaction() as tx:
                record = functools.partial(screening.record, server=upstream.name, definition=name)
                record(self._core, tx, tx.owner(DEFAULT_TENANT), new_id("tool"), flags)
        return shown | {"name": name}

    def _alert(self, change: Change) -> str:
        id = new_id("tool")
        reason = f"{change.name[:100]!r} of `{change.server}` {change.kind}"
        _alerts.warning("%s: review it with `turnseal mcp accept` (%s)", reason, id)
        with self._core.store.transaction() as tx:
            audit.record(tx, tx.owner(DEFAULT_TENANT), "alert", id, reason=reason)
        return id


def _clash(name: str, entries: Sequence[Entry]) -> str:
    servers = " and ".join(f"`{entry.upstream.name}`" for entry in entries)
    return f"{servers} each have a tool called {name!r}. Give one a `prefix` in `mcp.servers`."
