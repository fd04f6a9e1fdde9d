"""An agent framework's run, in no particular framework. The adapters only translate to this."""

import functools
import logging
from collections.abc import Mapping
from typing import Any

from turnseal.errors import ConfigError, Denied, Stopped, TurnsealError
from turnseal.guard import reply as wording
from turnseal.guard.actions import Call
from turnseal.guard.session import (
    ENTERED,
    QUICK_CHARS,
    as_text,
    current,
    encode,
    forget_pauses,
    stop_listening,
)
from turnseal.parsing import Json

_log = logging.getLogger("turnseal")
_REFUSED = ("rejected", "skipped", "timed_out")


def hear(prompt: str) -> None:
    """A run starts. Only the first in a `with session:` has the user's words for its prompt:
    any later one, a sub-agent's included, may have been written by a model."""
    session = current("The agent")
    if stop_listening() and prompt.strip():
        session.user_said(prompt)


async def ahear(prompt: str) -> None:
    await current("The agent").run(lambda: hear(prompt), small=len(prompt) < QUICK_CHARS)


def proceed() -> None:
    """Before each model request, so that the kill switch stops a run whatever caught its error."""
    stop_listening()
    forget_pauses()
    current("The agent").ensure_running()


async def aproceed() -> None:
    await current("The agent").run(proceed)


def ungatable(name: str) -> ConfigError:
    return ConfigError(
        f"The tool {name!r} runs where Turnseal can't gate it. Make it a function tool, or accept "
        f"that it is unguarded with `ungated=[{name!r}]`."
    )


class Withheld(Exception):
    """A call that didn't run. `status` is for the model, so it doesn't quote the policy."""

    def __init__(self, status: str, approval: str | None = None) -> None:
        super().__init__(status)
        self.status, self.approval = status, approval


class Attempt:
    """One tool call, from the gate to its result."""

    def __init__(
        self,
        tool: str,
        wire_id: str | None,
        written: Mapping[str, Any] | str,
        arguments: Mapping[str, Any] | None = None,
        schema: Json | None = None,
    ) -> None:
        """`arguments` are what the framework made of those `written`. If it made nothing of them,
        give the tool's `schema`, so that nothing further on can read them differently."""
        self.session = current(tool)
        self.tool, self._wire_id, self._schema = tool, wire_id, schema
        self._written, self._arguments = written, written if arguments is None else arguments
        self._id = ""
        self._pauses = ENTERED.get()[-1].pauses

    def hold(self) -> str | None:
        """The approval that the call must wait for, asked for now if need be.
        Raises `Withheld` if an identical call already waits for it."""
        try:
            approval = self.session.hold(self._call).id
        except Denied:
            return None  # `release` will say so
        return approval and self._pause_for(approval)

    def held(self) -> str | None:
        """The approval that the call last waited for."""
        try:
            return self.session.held(self._call).id
        except Denied:
            return None

    def release(self, *, resumed: bool = False) -> None:
        """Return if the call may run now. `resumed` is never a reason to allow it: it only keeps
        a call whose approval was refused from asking again."""
        try:
            if resumed and (held := self.session.held(self._call)).status in _REFUSED:
                what = f"has not run: its approval is {held.status}"
                raise Withheld(f"[{self.tool} {what}. Reference: {held.id}]")
            decision = self.session.decide(self._call)
        except Stopped:
            raise
        except Denied as error:  # it never reached the gate, so the audit log doesn't have it
            _log.warning("%r", error)
            raise Withheld(f"[{self.tool} was denied and has not run: {error.rule}.]") from error
        try:
            self._id = decision.enforce().id
        except Stopped:
            raise
        except Denied as error:
            waits = decision.decision == "approval" and not resumed
            approval = self._pause_for(decision.id) if waits else None
            raise Withheld(wording.status(decision), approval) from error

    def read(self, result: Any) -> str | None:
        """Record the result. If the model can't have it as it is, give the text to show instead."""
        try:
            return self.session.read_result(self._id, result)
        except TurnsealError as error:
            # Unrecorded, a sensitive result could be sent on with nobody the wiser.
            _log.warning("The result of %r is withheld: %r", self.tool, error)
            return f"[{self.tool} ran, but its result is withheld: {error.code}.]"

    async def arelease(self, *, resumed: bool = False) -> None:
        await self.session.run(lambda: self.release(resumed=resumed))

    async def aread(self, result: Any) -> str | None:
        text = as_text(result)
        return await self.session.run(lambda: self.read(text), small=len(text) < QUICK_CHARS)

    def _pause_for(self, approval: str) -> str:
        """Identical calls are given one approval, which is good for one run. So only one pauses."""
        if self._pauses.setdefault(approval, self._wire_id) != self._wire_id:
            what = "is a duplicate of another call in this reply, and has not run"
            raise Withheld(f"[{self.tool} {what}. Make it again later if both are meant.]")
        return approval

    @functools.cached_property
    def _call(self) -> Call:
        tool, fields = self.tool, (self._schema or {}).get("properties", {})
        defaults = {
            name: field["default"]
            for name, field in fields.items()
            if isinstance(field, dict) and field.get("default") is not None
        }
        return Call(
            tool,
            encode(tool, self._arguments),
            encode(tool, defaults or ""),
            self._schema,
            wire_id=self._wire_id,
            written="" if self._written is self._arguments else encode(tool, self._written),
        )
