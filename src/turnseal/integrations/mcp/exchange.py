"""One request's way through the gate, to its server, and back through the detectors."""

import contextlib
import functools
import secrets
from dataclasses import dataclass

import msgspec
from mcp import MCPError, types

from turnseal.errors import ApprovalRequired, Denied, TurnsealError, Unavailable, UpstreamError
from turnseal.gate import Decision, arguments
from turnseal.guard import Guard, reply
from turnseal.guard.actions import Call
from turnseal.guard.session import encode
from turnseal.integrations.mcp import conversations, screening
from turnseal.integrations.mcp.conversations import Sender
from turnseal.integrations.mcp.questions import Line
from turnseal.integrations.mcp.upstream import Request, Upstream, Waiter, as_json
from turnseal.parsing import Json

META = "turnseal/"
_RESERVED = (META, "io.modelcontextprotocol/")
_SMALL = 200_000  # characters; storing more would hold up the event loop


@dataclass(frozen=True)
class Target:
    upstream: Upstream
    request: Request
    definition: Json


class Exchange:
    def __init__(self, guard: Guard, sender: Sender, tool: str, arguments: Json) -> None:
        self._guard, self._core, self._sender = guard, guard.core, sender
        self._tool, self._arguments = tool, arguments
        self._key = secrets.token_hex(16)
        self._conversation = self._id = ""
        self._fault = ""  # in the form of the arguments, which the model can put right

    async def authorize(self, definition: Json) -> None:
        """Only the first time is charged. Later ones see a freeze, or a role that was lost."""
        try:
            await self._core.run(functools.partial(self._authorize, definition), small=True)
        except Denied:
            if self._fault:  # it may quote the server's schema
                self._fault = (await self._screened({"message": self._fault}))["message"]
            raise

    async def run(self, target: Target, line: Line) -> Json:
        async def ask(question: Json) -> Json:
            answer = await line.ask(await self._screened(question))
            await self.authorize(target.definition)
            return answer

        async def progress(done: float, total: float | None, message: str | None) -> None:
            note = await self._screened({"message": message})
            await line.context.session.report_progress(done, total, note["message"])

        await self.authorize(target.definition)
        waiter = Waiter(self._sender.key, ask, progress)
        try:
            result = await target.upstream.send(target.request, waiter)
        except UpstreamError as error:
            raise type(error)(f"{error} {self._tool} may have run.") from error
        except MCPError as error:
            problem = await self._screened(as_json(error.error))
            await self._returned(["", msgspec.json.encode(problem).decode()])
            raise MCPError.from_error_data(types.ErrorData.model_validate(problem)) from None
        try:
            result = await self._screened(result)
            await self._returned(_texts(result, target.definition))
        except TurnsealError as error:
            raise Unavailable(f"{self._tool} ran, but its result is withheld. {error}") from error
        theirs = (result.get("_meta") or {}).items()
        meta = {key: value for key, value in theirs if not key.startswith(_RESERVED)}
        return result | {"_meta": meta | self._status("allowed", self._id)}

    def refusal(self, error: TurnsealError) -> tuple[str, Json]:
        """What to tell the model, and the same for a program to read."""
        if not isinstance(error, Denied):
            return str(error), self._status("failed", self._id, error.code)
        waits = isinstance(error, ApprovalRequired)
        status = self._status("pending" if waits else "denied", error.id, error.rule)
        if error.id is None or error.rule == "pins":
            return str(error), status
        decision = Decision(self._tool, "approval" if waits else "deny", error.rule, "", error.id)
        advice = " Once it is approved, repeat the call." if waits else ""
        if self._fault:
            advice = f" Its arguments are not valid: {self._fault}."
        return reply.status(decision) + advice, status

    def _status(self, status: str, id: str | None, rule: str | None = None) -> Json:
        facts = {"status": status, "id": id, "rule": rule, "conversation": self._conversation}
        return {f"{META}call": {name: value for name, value in facts.items() if value}}

    def _authorize(self, definition: Json) -> None:
        self._conversation = self._conversation or conversations.resolve(self._core, self._sender)
        schema = definition.get("inputSchema")
        defaults = {
            name: rules["default"]
            for name, rules in ((schema or {}).get("properties") or {}).items()
            if isinstance(rules, dict) and "default" in rules and name not in self._arguments
        }
        session = self._guard.session(self._sender.caller, self._conversation)
        given, filled = encode(self._tool, self._arguments), encode(self._tool, defaults or "")
        decision = session.decide(Call(self._tool, given, filled, schema, None, self._key))
        self._id = self._id or decision.id
        if not decision.released:
            self._fault = _fault(decision, defaults | self._arguments, schema)
        decision.enforce()

    async def _screened(self, message: Json) -> Json:
        def screen() -> Json:
            shown, flags = screening.screened(core, message)
            if flags:
                with core.store.transaction() as tx:
                    owner = self._sender.caller.principal.owner(tx)
                    where = {"conversation": self._conversation, "tool": self._tool}
                    screening.record(core, tx, owner, self._id, flags, **where)
            return shown

        core = self._core
        return await core.run(screen) if core.screen else message

    async def _returned(self, texts: list[str]) -> None:
        def record() -> None:
            session = self._guard.session(self._sender.caller, self._conversation)
            for text in texts:
                session.tool_returned(self._id, text)

        await self._core.run(record, small=sum(map(len, texts)) < _SMALL)


def _fault(decision: Decision, given: Json, schema: Json | None) -> str:
    """What is wrong with the arguments' form, in words that don't quote the policy."""
    if decision.rule == "arguments":
        return decision.reason.partition(", and the rule ")[0]
    if decision.rule == "schema" and schema:
        try:
            arguments.check(given, schema)  # the reason may be from the policy's own schema
        except ValueError as error:
            return str(error)
    return ""


def _texts(result: Json, definition: Json) -> list[str]:
    """A result as the gate records it. Only the first text may vouch, but any may be sensitive."""
    text = "\n".join(
        part["text"] if "text" in part else f"{part.get('uri', '')} {part.get('description', '')}"
        for part in screening.parts(result)
    ).strip()
    texts = [text]
    if (data := result.get("structuredContent")) is not None:
        # The SDKs wrap whatever isn't an object, and policies name the value itself.
        declared = (definition.get("outputSchema") or {}).get("properties") or ()
        if isinstance(data, dict) and [*data] == [*declared] == ["result"]:
            data = data["result"]
        whole = data if isinstance(data, str) else msgspec.json.encode(data).decode()
        for encoded in screening.binaries(result):
            whole = whole.replace(encoded, "")
        texts = [whole] if not text or _says(text, data) else [whole, text]
    # An error often repeats the arguments, which would then vouch for themselves.
    return ["", *texts] if result.get("isError") else texts


def _says(text: str, data: object) -> bool:
    if isinstance(data, str):
        return text == data.strip()
    with contextlib.suppress(ValueError, RecursionError):
        return bool(msgspec.json.decode(text) == data)
    return False
