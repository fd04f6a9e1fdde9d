"""The gate of a `turnseal serve` elsewhere, for agents that must not reach the store."""

import asyncio
from collections.abc import Callable
from typing import Any, TypeVar
from urllib.parse import quote

import httpx
import msgspec

from turnseal import errors
from turnseal.gate import Approval, Decision
from turnseal.guard.actions import Call, Held, Note, Redeemed, Result, RoleEvent, Shown, Start
from turnseal.guard.gatekeeper import Gatekeeper
from turnseal.identity import DEFAULT_TENANT, Caller

T = TypeVar("T")
_ERRORS = {
    kind.code: kind
    for kind in vars(errors).values()
    if isinstance(kind, type) and issubclass(kind, errors.TurnsealError)
}


class RemoteGuard(Gatekeeper):
    """The server decides the tenant and roles: from the key, and from its identity source."""

    def __init__(self, url: str, key: str, *, timeout: float = 30) -> None:
        self._client = httpx.Client(
            base_url=url.rstrip("/").removesuffix("/v1") + "/api",
            headers={"Authorization": f"Bearer {key}"},
            timeout=timeout,
        )
        super().__init__(_Http(self._client))

    def close(self) -> None:
        self._client.close()


class _Problem(msgspec.Struct):
    message: str
    code: str
    rule: str | None = None
    id: str | None = None


class _Http:
    def __init__(self, client: httpx.Client) -> None:
        self._client = client

    def start(self, caller: Caller, start: Start) -> str:
        return self._send(caller, ("conversations",), start, dict[str, str])["id"]

    def note(self, caller: Caller, conversation: str, note: Note) -> None:
        self._send(caller, ("conversations", conversation, "notes"), note, dict)

    def decide(self, caller: Caller, conversation: str, call: Call) -> Decision:
        return self._send(caller, ("conversations", conversation, "calls"), call, Decision)

    def hold(self, caller: Caller, conversation: str, call: Call) -> Held:
        return self._send(caller, ("conversations", conversation, "hold"), call, Held)

    def held(self, caller: Caller, conversation: str, call: Call) -> Held:
        return self._send(caller, ("conversations", conversation, "held"), call, Held)

    def result(self, caller: Caller, conversation: str, call: str, result: Result) -> Shown:
        path = ("conversations", conversation, "calls", call, "result")
        return self._send(caller, path, result, Shown)

    def release_charge(self, caller: Caller, conversation: str, call: str) -> None:
        self._send(caller, ("conversations", conversation, "calls", call, "release"), {}, dict)

    def approval(self, caller: Caller, id: str) -> Approval:
        return self._send(caller, ("approvals", id), None, Approval)

    def confirm(self, caller: Caller, id: str, *, accept: bool) -> Approval:
        verb = "confirm" if accept else "decline"
        return self._send(caller, ("approvals", id, verb), {}, Approval)

    def redeem(self, caller: Caller, id: str) -> Redeemed:
        return self._send(caller, ("approvals", id, "redeem"), {}, Redeemed)

    def roles_changed(self, caller: Caller, event: RoleEvent) -> None:
        self._send(caller, ("role-events",), event, dict)

    def ensure_running(self, caller: Caller) -> None:
        self._send(caller, ("running",), None, dict)

    async def run(self, step: Callable[[], T], *, small: bool = False) -> T:
        return await asyncio.to_thread(step)

    def _send(self, caller: Caller, path: tuple[str, ...], body: Any, kind: type[T]) -> T:
        principal = caller.principal
        if principal.roles or principal.claims:
            raise errors.InvalidInput(
                "A remote guard takes no roles or claims from its client. Give the server "
                "`identity.roles`, and pass a Principal without them."
            )
        headers = {b"X-Turnseal-User": principal.id.encode()}
        if principal.tenant != DEFAULT_TENANT:
            headers[b"X-Turnseal-Tenant"] = principal.tenant.encode()
        try:
            response = self._client.request(
                "GET" if body is None else "POST",
                "".join(f"/{quote(step, safe='')}" for step in path),
                content=None if body is None else msgspec.json.encode(body),
                headers=headers,
            )
            if response.is_success:
                return msgspec.json.decode(response.content, type=kind)
            problem = msgspec.json.decode(response.content, type=dict[str, _Problem])["error"]
        except (httpx.HTTPError, msgspec.DecodeError, KeyError) as error:
            raise errors.Unavailable(f"The remote guard gave no answer: {error!r}") from error
        raised = _ERRORS.get(problem.code, errors.Unavailable)
        if issubclass(raised, errors.Denied):
            raise raised(problem.message, rule=problem.rule, id=problem.id)
        raise raised(problem.message)
