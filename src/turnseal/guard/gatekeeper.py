"""The gate as applications use it, whether the guard is in this process or remote."""

import time
from collections.abc import Callable, Collection
from typing import Any, TypeVar, overload

from turnseal.errors import NotFound
from turnseal.gate import Approval
from turnseal.gate.scope import ScopeLike
from turnseal.guard.actions import Backend, Redeemed, RoleEvent, Start
from turnseal.guard.core import Who, as_caller
from turnseal.guard.session import Session
from turnseal.guard.tools import Tool

F = TypeVar("F", bound=Callable[..., Any])
_POLL_SECONDS = 0.25


class Gatekeeper:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._tools: dict[tuple[str, str | None], Tool] = {}

    def session(
        self,
        who: Who,
        id: str | None = None,
        *,
        system: str | None = None,
        scope: ScopeLike | None = None,
    ) -> Session:
        """Start an owned conversation, or with `id`, return to any of the principal's own."""
        caller = as_caller(who)
        if id is None:
            return Session(self._backend, caller, self._backend.start(caller, Start(system, scope)))
        if system is not None:
            raise TypeError("`system` is for a new session. To change it, send a system message.")
        session = Session(self._backend, caller, id)
        if scope is not None:
            session.limit(scope)
        return session

    @overload
    def tool(self, function: F, /) -> F: ...
    @overload
    def tool(
        self,
        /,
        *,
        name: str | None = None,
        connection: str | None = None,
        ignore: Collection[str] = (),
    ) -> Callable[[F], F]: ...
    def tool(
        self,
        function: Callable[..., Any] | None = None,
        /,
        *,
        name: str | None = None,
        connection: str | None = None,
        ignore: Collection[str] = (),
    ) -> Any:
        """Decorate a function. A call that the gate doesn't release raises `Denied`."""
        ignored = {"self", "cls", *([ignore] if isinstance(ignore, str) else ignore)}

        def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
            tool = Tool(function, name or function.__name__, connection, ignored)
            self._tools[tool.name, connection] = tool
            return tool.wrapper()

        return decorate if function is None else decorate(function)

    def approval(self, who: Who, id: str, *, wait: float = 0) -> Approval:
        """An approval as it stands, after up to `wait` seconds for it to be decided."""
        deadline = time.monotonic() + wait
        while True:
            approval = self._backend.approval(as_caller(who), id)
            if approval.status != "pending" or time.monotonic() >= deadline:
                return approval
            time.sleep(_POLL_SECONDS)

    def confirm(self, who: Who, id: str, *, accept: bool = True) -> Approval:
        """The end user's own answer. Call it from a button, never from the chat or a tool."""
        return self._backend.confirm(as_caller(who), id, accept=accept)

    def redeem(self, who: Who, id: str) -> Redeemed:
        """Use an approval up, and get the call to run. Freeze and roles are checked again."""
        return self._backend.redeem(as_caller(who), id)

    def run_approved(self, who: Who, id: str, /, *args: Any, **ignored: Any) -> Any:
        """Redeem an approval and run its `@guard.tool` function. Await it if that is async."""
        approval = self.approval(who, id)
        tool = self._tools.get((approval.tool, approval.connection))
        tool = tool or self._tools.get((approval.tool, None))
        if tool is None:
            raise NotFound(f"No function is registered for {approval.tool}: use `redeem`.")
        arguments = tool.typed(approval.arguments) | ignored
        call = self.redeem(who, id)
        with self.session(who, call.conversation) as session:
            return tool.run(session, call.id, args, arguments)

    def roles_changed(
        self, who: Who, *, revoked: Collection[str] = (), version: int | None = None
    ) -> None:
        """Take back roles at once, though tokens and principals made earlier still carry them."""
        names = [revoked] if isinstance(revoked, str) else list(revoked)
        self._backend.roles_changed(as_caller(who), RoleEvent(names, version))

    def ensure_running(self, who: Who) -> None:
        """Raise `Stopped` if the kill switch is on. Call it when a supervised agent starts."""
        self._backend.ensure_running(as_caller(who))
