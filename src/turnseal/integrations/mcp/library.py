"""The servers' resources and prompts: what there is, and which server has it."""

import asyncio
import logging
from collections import Counter
from collections.abc import Sequence

from turnseal.errors import Conflict, NotFound, TurnsealError
from turnseal.guard.core import Core
from turnseal.identity import DEFAULT_TENANT
from turnseal.integrations.mcp import screening
from turnseal.integrations.mcp.upstream import Upstream
from turnseal.parsing import Json
from turnseal.store import new_id

_KEYS = {"prompts": "name", "resources": "uri", "resource_templates": "uriTemplate"}
_log = logging.getLogger("turnseal.mcp")


class Library:
    def __init__(self, core: Core, upstreams: Sequence[Upstream]) -> None:
        self._core, self._upstreams = core, upstreams
        self._known: dict[str, list[tuple[str, Upstream]]] = {kind: [] for kind in _KEYS}

    async def listing(self, kind: str) -> list[Json]:
        """Scanned, and without what two servers both claim."""
        items = await self._read(kind)
        claims = Counter(item[_KEYS[kind]] for item in items)
        items = [item for item in items if claims[item[_KEYS[kind]]] == 1]
        return await asyncio.to_thread(self._screened, kind, items)

    async def with_prompt(self, name: str) -> Upstream:
        if not self._having("prompts", name):
            await self._read("prompts")
        return _only(self._having("prompts", name), f"the prompt {name[:100]!r}")

    async def with_resource(self, uri: str) -> Upstream:
        """A URI that is in no list, such as a link in a result, can only go to a lone server."""
        if len(self._upstreams) == 1:
            return self._upstreams[0]
        if not self._serving(uri):
            await asyncio.gather(self._read("resources"), self._read("resource_templates"))
        return _only(self._serving(uri), f"the resource {uri[:200]!r}")

    def _having(self, kind: str, key: str) -> set[Upstream]:
        return {upstream for known, upstream in self._known[kind] if known == key}

    def _serving(self, uri: str) -> set[Upstream]:
        templates = self._known["resource_templates"]
        fitting = {server for form, server in templates if uri.startswith(form.partition("{")[0])}
        return self._having("resources", uri) or fitting

    async def _read(self, kind: str) -> list[Json]:
        async def of(upstream: Upstream) -> list[tuple[Json, Upstream]]:
            try:
                items = await upstream.listing(kind)
            except TurnsealError as error:
                _log.warning("%s", error)
                return []
            prefix = upstream.prefix if kind == "prompts" else ""
            return [(item | {"name": prefix + item["name"]}, upstream) for item in items]

        found = [
            pair for pairs in await asyncio.gather(*map(of, self._upstreams)) for pair in pairs
        ]
        self._known[kind] = [(item[_KEYS[kind]], upstream) for item, upstream in found]
        return [item for item, _ in found]

    def _screened(self, kind: str, items: list[Json]) -> list[Json]:
        shown, flags = screening.screened(self._core, {"items": items})
        if flags:
            with self._core.store.transaction() as tx:
                owner = tx.owner(DEFAULT_TENANT)
                screening.record(self._core, tx, owner, new_id("list"), flags, definition=kind)
        return list(shown["items"])


def _only(servers: set[Upstream], what: str) -> Upstream:
    if not servers:
        raise NotFound(f"No server offers {what}.")
    if len(servers) > 1:
        names = " and ".join(sorted(f"`{server.name}`" for server in servers))
        raise Conflict(f"{names} each offer {what}.")
    return next(iter(servers))
