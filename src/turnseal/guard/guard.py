"""What the library's users hold."""

import functools
import os
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any, Self, TypedDict, Unpack

from turnseal import config as configuration
from turnseal.config import Config
from turnseal.errors import ConfigError, InvalidInput, UpstreamError
from turnseal.gate import scope
from turnseal.guard.actions import Actions
from turnseal.guard.core import Core, Who, as_caller
from turnseal.guard.gatekeeper import Gatekeeper
from turnseal.guard.intake import Request
from turnseal.guard.operator import Operator
from turnseal.guard.reply import Reply
from turnseal.guard.turn import Turn
from turnseal.guard.upkeep import Upkeep
from turnseal.history import owned
from turnseal.identity import Caller, Principal
from turnseal.identity.authenticate import Authenticator, acting_for
from turnseal.identity.sources import Source
from turnseal.messages import Message, chat
from turnseal.parsing import Json, check_encodable
from turnseal.store import Store

Messages = str | Sequence[Any]
Facts = Mapping[str, Callable[[Principal, str, Json], Any]]
Roles = Callable[[Principal], Any]


class Options(TypedDict, total=False):
    conversation: str | None  # an owned conversation's id, or "new"
    seal: str | None  # the last reply's seal, or "" to start a sealed conversation
    tools: Sequence[Json] | None  # as given to the model, so that arguments are checked too
    scope: scope.ScopeLike | None
    replace: bool
    idempotency_key: str | None


class Guard(Gatekeeper):
    def __init__(
        self,
        config: Config | Mapping[str, Any] | None = None,
        *,
        roles: Roles | None = None,
        facts: Facts | None = None,
        api_key: str | None = None,
        clock: Callable[[], float] = time.time,
    ) -> None:
        if not isinstance(config, Config):
            config = configuration.from_dict(dict(config or {}))
        sources = {name: Source(python=function) for name, function in (facts or {}).items()}
        for tool, rule in config.tools.items():
            for name in rule.facts - {*sources, *config.facts}:
                raise ConfigError(f"tools.{tool} reads facts.{name}, which has no source.")
        store = Store(config.store, config.key_file, clock=clock)
        self.core = Core(config, store, Source(python=roles) if roles else None, sources)
        self.actions = Actions(self.core)
        self.authenticator = Authenticator(store, config.identity, api_key)
        self.upkeep = Upkeep(store, config)
        self.upkeep.start(self)
        super().__init__(self.actions)

    @classmethod
    def from_file(
        cls, path: str | os.PathLike[str], *, roles: Roles | None = None, facts: Facts | None = None
    ) -> Self:
        return cls(configuration.from_file(path), roles=roles, facts=facts)

    def authenticate(self, secret: str, user: str | None = None) -> Caller:
        """The caller behind an application key or an end-user token."""
        return acting_for(self.authenticator.identify(secret), user)

    def operator(self, secret: str) -> Operator:
        return Operator(self.core.store, self.core.config, secret)

    def chat(
        self,
        who: Who,
        messages: Messages,
        model: Callable[[list[Json]], Any],
        **options: Unpack[Options],
    ) -> Reply:
        """One guarded turn. `model` takes chat messages and returns text or its message."""
        turn = self.begin(who, messages, **options)
        if turn.reply:
            return turn.reply
        try:
            answer = _answer(model(turn.prompt()))
        except Exception as error:
            turn.abort(type(error).__name__)
            raise
        return turn.finish(answer)

    async def achat(
        self,
        who: Who,
        messages: Messages,
        model: Callable[[list[Json]], Awaitable[Any]],
        **options: Unpack[Options],
    ) -> Reply:
        run = self.core.run
        turn = await run(functools.partial(self.begin, who, messages, **options))
        if turn.reply:
            return turn.reply
        try:
            answer = _answer(await model(turn.prompt()))
        except Exception as error:
            await run(functools.partial(turn.abort, type(error).__name__))
            raise
        return await run(functools.partial(turn.finish, answer))

    def begin(self, who: Who, messages: Messages, **options: Unpack[Options]) -> Turn:
        for name in options.keys() - Options.__annotations__:
            raise TypeError(f"Unknown option {name!r}.")
        if isinstance(messages, str):
            messages = [{"role": "user", "content": messages}]
        request = Request(
            as_caller(who),
            check_encodable(chat.decode_messages(messages)),
            options.get("conversation"),
            options.get("seal"),
            chat.decode_tools(options.get("tools")),
            scope.parse(options.get("scope")),
            replace=options.get("replace", False),
            idempotency_key=options.get("idempotency_key"),
        )
        return Turn(self.core, request)

    def transcript(self, who: Who, conversation: str) -> list[Json]:
        """An owned conversation's messages, without its system prompt."""
        with self.core.store.transaction() as tx:
            owner = as_caller(who).principal.owner(tx)
            found = owned.get(tx, owner, conversation, retention=self.core.config.history.retention)
            return list(map(chat.encode_message, owned.transcript(tx, owner, found)))

    def close(self) -> None:
        self.upkeep.stop()
        self.core.store.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _answer(result: Any) -> Message:
    if isinstance(result, str):
        result = {"role": "assistant", "content": result}
    try:
        return check_encodable(chat.decode_answer(result))
    except InvalidInput as error:
        raise UpstreamError(f"The model's answer can't be used: {error}.") from None
