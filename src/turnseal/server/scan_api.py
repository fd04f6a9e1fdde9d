"""The HTTP scan API, in the shapes of LLM Guard's and gorget's."""

import asyncio
import logging
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import msgspec
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from turnseal.audit.tallies import Tallies
from turnseal.errors import Denied, InvalidInput, RateLimited, TurnsealError, Unavailable
from turnseal.guard import Guard
from turnseal.parsing import Json
from turnseal.scanners import Scanner, scan_conversation, scan_output, scan_prompt
from turnseal.scanners.build import Scanners
from turnseal.scanners.settings import ScannerSettings
from turnseal.server import wire
from turnseal.server.scan_access import Access, ScanClient
from turnseal.store.tenants import EVERY_TENANT

_log = logging.getLogger(__name__)
_THREADS = 8  # The scan API has its own, so that a flood of scans can't starve the gateway.


class ScanTimeout(TurnsealError):
    code = "timeout"
    status = 408


class _Body(msgspec.Struct, kw_only=True):
    scanners_suppress: list[str] | None = None


class _Prompt(_Body):
    prompt: str


class _Output(_Body):
    prompt: str
    output: str
    system_prompt: str | None = None  # for PromptLeak


class _Conversation(_Body):
    messages: list[Any]


_BODIES: dict[str, type[_Body]] = {
    "prompt": _Prompt,
    "output": _Output,
    "conversation": _Conversation,
}


def routes(guard: Guard) -> list[Route]:
    settings, screen = guard.core.config, guard.core.screen
    api = _ScanApi(settings, screen.scanners if screen else None, Access(guard), guard.core.tallies)
    found = [
        Route(f"/{verb}/{kind}", partial(api.handle, verb, kind), methods=["POST"])
        for verb in ("analyze", "scan")
        for kind in _BODIES
    ]
    return [*found, Route("/healthz", _alive)]


class _ScanApi:
    def __init__(
        self, settings: ScannerSettings, scanners: Scanners | None, access: Access, tallies: Tallies
    ) -> None:
        self._settings = settings
        self._loaded = scanners
        self._access = access
        self._threads = ThreadPoolExecutor(_THREADS, thread_name_prefix="scan")
        self._tallies = tallies

    @property
    def _scanners(self) -> Scanners:
        if self._loaded is None:
            raise Unavailable("Nothing was scanned: the config has `detectors: false`.")
        return self._loaded

    async def handle(self, verb: str, kind: str, request: Request) -> Response:
        started = time.perf_counter()
        try:
            answer = await self._answer(kind, request)
        except Exception as error:
            response = _refusal(error)
            outcome = str(response.status_code)
        else:
            shown = (
                answer if verb == "analyze" else {k: answer[k] for k in ("is_valid", "scanners")}
            )
            response = wire.json(shown)
            outcome = "valid" if answer["is_valid"] else "invalid"
        self._tallies.add(EVERY_TENANT, "scans", f"/{verb}/{kind} {outcome}")
        self._tallies.add(EVERY_TENANT, "scan_seconds", amount=time.perf_counter() - started)
        return response

    async def _answer(self, kind: str, request: Request) -> Json:
        client = await self._access.admit(request)
        work: Callable[[], Json] = partial(self._scan, kind, await wire.read(request), client)
        app = self._settings.app
        seconds = app.scan_output_timeout if kind == "output" else app.scan_prompt_timeout
        try:
            return await asyncio.wait_for(asyncio.wrap_future(self._threads.submit(work)), seconds)
        except TimeoutError:
            raise ScanTimeout(f"The scan took more than {seconds:g} seconds.") from None

    def _scan(self, kind: str, data: bytes, client: ScanClient) -> Json:
        body = wire.convert(wire.parse(data), _BODIES[kind])
        if body.scanners_suppress and not client.may_suppress:
            raise Denied("This key may not suppress scanners. Leave out `scanners_suppress`.")
        fail_fast = self._settings.app.scan_fail_fast
        if isinstance(body, _Output):
            client.vault.answering(body.prompt)
            own = _chosen(self._scanners.output, body, client, body.system_prompt)
            text, valid, scores = scan_output(own, body.prompt, body.output, fail_fast)
            return {"sanitized_output": text, "is_valid": all(valid.values()), "scanners": scores}
        own = _chosen(self._scanners.input, body, client)
        if isinstance(body, _Prompt):
            text, valid, scores = scan_prompt(own, body.prompt, fail_fast)
            client.vault.scanned({body.prompt, text})
            return {"sanitized_prompt": text, "is_valid": all(valid.values()), "scanners": scores}
        assert isinstance(body, _Conversation)
        answer = self._conversation(own, body)
        client.vault.scanned({answer["sanitized_prompt"]})
        return answer

    def _conversation(self, own: list[Scanner], body: _Conversation) -> Json:
        chosen = self._settings.conversation
        suppressed = "ConversationRisk" in (body.scanners_suppress or ())
        result = scan_conversation(
            own,
            body.messages,
            window=chosen.window,
            tool_scanners=None if chosen.scan_tool_messages else [],
            risk=None if suppressed else self._scanners.risk,
            fail_fast=self._settings.app.scan_fail_fast,
        )
        return {
            "sanitized_prompt": result.sanitized_prompt,
            "sanitized_messages": result.sanitized_messages,
            "is_valid": result.is_valid,
            "scanners": result.results_score,
        }


def _chosen(
    scanners: Sequence[Scanner], body: _Body, client: ScanClient, system_prompt: str | None = None
) -> list[Scanner]:
    suppressed = body.scanners_suppress or ()
    return [s.bound(client.vault, system_prompt) for s in scanners if s.name not in suppressed]


async def _alive(request: Request) -> Response:
    return wire.json({"status": "alive"})


def _refusal(error: Exception) -> Response:
    if isinstance(error, ClientDisconnect):
        error = InvalidInput("The client left before its request was complete.")
    ours = not isinstance(error, TurnsealError) or error.status >= 500
    if ours and not isinstance(error, RateLimited):
        _log.error("A scan failed.", exc_info=error)
    if not isinstance(error, TurnsealError):
        error = TurnsealError("The scan failed, so the text was not let through.")
    headers = {"retry-after": str(error.retry_after)} if isinstance(error, RateLimited) else {}
    if error.status == 401:
        headers["www-authenticate"] = "Bearer"
    # LiteLLM ignores the status, and lets a text through unless `is_valid` is false.
    body = {"message": str(error), "details": {"code": error.code}, "is_valid": False}
    return wire.json(body, 422 if error.status == 400 else error.status, headers)
