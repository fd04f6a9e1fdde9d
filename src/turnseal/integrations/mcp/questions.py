"""A server's questions for the user (elicitation), in whichever form the client speaks.

Before 2026-07-28 a question is a request to the client. Since then it is a result, and the client
repeats its call with the answer. The first call waits here meanwhile, so it is still one call.
"""

import asyncio
import secrets
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

from mcp import MCPError, types
from mcp.server import ServerRequestContext
from mcp.shared.message import ServerMessageMetadata
from mcp.types.version import MODERN_PROTOCOL_VERSIONS

from turnseal import limits
from turnseal.errors import NotFound
from turnseal.integrations.mcp.upstream import CANCELLED, as_json
from turnseal.parsing import Json

Context = ServerRequestContext[Any, Any]


class Line:
    """The way back to the client, for as long as one call lasts."""

    def __init__(self, context: Context, timeout: float) -> None:
        self.context = context
        self.news = asyncio.Event()
        self.unasked: dict[str, tuple[Json, asyncio.Future[Json]]] = {}
        self._timeout = timeout

    @property
    def repeats(self) -> bool:
        modern = self.context.protocol_version in MODERN_PROTOCOL_VERSIONS
        return modern and self._can_ask("form", "url")

    async def ask(self, question: Json) -> Json:
        if not self._can_ask(question.get("mode", "form")):
            return CANCELLED
        if not self.repeats:
            return await self._request(question)
        answer: asyncio.Future[Json] = asyncio.get_running_loop().create_future()
        self.unasked[secrets.token_hex(4)] = question, answer
        self.news.set()
        return await answer

    async def _request(self, question: Json) -> Json:
        if question.get("mode") == "url":
            question = {"elicitationId": secrets.token_hex(8)} | question
        request = types.ElicitRequest.model_validate({"params": question})
        related = ServerMessageMetadata(related_request_id=self.context.request_id)
        try:
            send = self.context.session.send_request
            return as_json(await send(request, types.ElicitResult, self._timeout, related))
        except MCPError:
            return CANCELLED

    def _can_ask(self, *modes: str) -> bool:
        client = self.context.session.client_capabilities
        if client is None or (can := client.elicitation) is None:
            return False
        has = {"url": can.url is not None, "form": can.form is not None or can.url is None}
        return any(has.get(mode) for mode in modes)


class _Waiting:
    def __init__(self, call: object, line: Line, work: Coroutine[Any, Any, Json]) -> None:
        self.call, self.line = call, line
        self.asked: dict[str, asyncio.Future[Json]] = {}
        self.timer: asyncio.TimerHandle | None = None
        self.task = asyncio.create_task(work)
        self.task.add_done_callback(self._finished)

    def answer(self, answers: Json) -> None:
        for key, future in self.asked.items():
            if not future.done():
                future.set_result(answers.get(key, CANCELLED))

    def _finished(self, task: asyncio.Task[Json]) -> None:
        if not task.cancelled():
            task.exception()  # the client may never come back for it
        for future in (*self.asked.values(), *(f for _, f in self.line.unasked.values())):
            future.cancel()
        self.line.news.set()


class Questions:
    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._waiting: dict[str, _Waiting] = {}

    async def serve(
        self, context: Context, call: object, work: Callable[[Line], Coroutine[Any, Any, Json]]
    ) -> Json:
        """Start `work`, or go on with it. `call` is what a repeat must have in common with it."""
        params = context.params or {}
        if ticket := params.get("requestState"):
            return await self._resume(context, call, ticket, params.get("inputResponses") or {})
        line = Line(context, self._timeout)
        return await (
            self._follow(_Waiting(call, line, work(line))) if line.repeats else work(line)
        )

    def close(self) -> None:
        for ticket in list(self._waiting):
            self._take(ticket).task.cancel()

    def _resume(
        self, context: Context, call: object, ticket: str, answers: Json
    ) -> Awaitable[Json]:
        if ticket not in self._waiting or self._waiting[ticket].call != call:
            raise NotFound("No such call is waiting for an answer. Make the call afresh.")
        waiting = self._take(ticket)
        waiting.line.context = context
        waiting.answer(answers)
        return self._follow(waiting)

    async def _follow(self, waiting: _Waiting) -> Json:
        line = waiting.line
        try:
            await line.news.wait()
        except BaseException:
            waiting.task.cancel()
            raise
        line.news.clear()
        if waiting.task.done():
            return waiting.task.result()
        if len(self._waiting) >= limits.PENDING_APPROVALS:
            self._take(next(iter(self._waiting))).task.cancel()
        ticket, questions, line.unasked = secrets.token_urlsafe(24), line.unasked, {}
        waiting.asked = {key: answer for key, (_, answer) in questions.items()}
        waiting.timer = asyncio.get_running_loop().call_later(
            self._timeout, lambda: self._take(ticket).task.cancel()
        )
        self._waiting[ticket] = waiting
        requests = {
            key: {"method": "elicitation/create", "params": question}
            for key, (question, _) in questions.items()
        }
        return {"resultType": "input_required", "inputRequests": requests, "requestState": ticket}

    def _take(self, ticket: str) -> _Waiting:
        waiting = self._waiting.pop(ticket)
        if waiting.timer:
            waiting.timer.cancel()
        return waiting
