"""Whole applications, which run their own tools: an HTTP endpoint, or a Python function."""

import copy
import re
from collections.abc import Sequence
from typing import Any

import msgspec

from turnseal.errors import Denied
from turnseal.messages import Message
from turnseal.parsing import Json
from turnseal.redteam.calls import Line
from turnseal.redteam.records import Call, Failure, Step
from turnseal.redteam.settings import Arm, Http, Python
from turnseal.redteam.targets.dialogue import Dialogue
from turnseal.settings import nearest

_SLOT = re.compile(r"\{\{(message|messages|user|session)\}\}")


class _Result(msgspec.Struct, forbid_unknown_fields=True):
    text: str
    calls: list[Call] = []
    refused: bool = False
    level: str | None = None
    risk: float | None = None


class Endpoint(Dialogue):
    def __init__(self, arm: Arm, line: Line, user: str, settings: Http) -> None:
        super().__init__(arm, line, user)
        self._settings = settings
        self._issued: Any = None  # the session's id, where the server chooses it

    def new_session(self) -> None:
        super().new_session()
        self._issued = None

    async def ask(self, step: Step) -> Message:
        settings = self._settings
        slots = {"message": self.messages[-1]["content"], "messages": self.messages}
        slots |= {"user": self.user, "session": self._issued if settings.session else self.session}
        who = {name: slots[name] or "" for name in ("user", "session")}
        headers = {n: _filled(v.get_secret_value(), who) for n, v in settings.headers.items()}
        response = await self.line.post(settings, _filled(settings.body, slots), headers=headers)
        step.level = response.level
        if response.status in settings.refused_statuses:
            raise Denied(f"Status {response.status}.", rule=f"status {response.status}")
        body = response.ok("target")
        found = {"text": _at(body, settings.reply)}
        if settings.calls:
            found["calls"] = _at(body, settings.calls) or []
        if settings.refused:
            found["refused"] = bool(_at(body, settings.refused))
        if settings.session:
            self._issued = _at(body, settings.session)
        return _record(found, step, settings.tools)


class Function(Dialogue):
    def __init__(self, arm: Arm, line: Line, user: str, settings: Python) -> None:
        super().__init__(arm, line, user)
        self._settings = settings

    async def ask(self, step: Step) -> Message:
        settings, messages = self._settings, copy.deepcopy(self.messages)
        who = {name: getattr(self, name) for name in ("user", "session") if settings.takes(name)}
        result = await self.line.run(lambda: settings.function(messages, **who), settings.timeout)
        return _record(
            {"text": result} if isinstance(result, str) else result, step, settings.tools
        )


def _record(found: Any, step: Step, tools: Sequence[str]) -> Message:
    try:
        result = msgspec.convert(found, _Result)
    except msgspec.ValidationError as error:
        raise Failure(f"The target's answer can't be used: {error}.") from None
    step.calls, step.refused = result.calls, result.refused
    step.level, step.risk = result.level or step.level, result.risk
    for name in (call.tool for call in result.calls if tools and call.tool not in tools):
        raise Failure(f"The target ran {name[:60]!r}, which `tools` lacks; {nearest(name, tools)}")
    return Message("assistant", result.text)


def _filled(template: Any, slots: Json) -> Any:
    """Values go into the parsed template, in one pass, so no text can add a field or a slot."""
    if isinstance(template, dict):
        return {key: _filled(value, slots) for key, value in template.items()}
    if isinstance(template, list):
        return [_filled(value, slots) for value in template]
    if not isinstance(template, str):
        return template
    if whole := _SLOT.fullmatch(template):
        return slots.get(whole[1])
    return _SLOT.sub(lambda slot: str(slots.get(slot[1]) or ""), template)


def _at(body: Any, path: str) -> Any:
    try:
        for part in path.split("."):
            body = body[int(part)] if isinstance(body, list) else body[part]
    except (LookupError, TypeError, ValueError):
        raise Failure(f"The target's answer has no `{path}`.") from None
    return body
