"""What the library's users hold."""

import functools
import os
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any, Self, TypedDict, Unpack

import msgspec

from turnseal import config as configuration
from turnseal.config import Config
from turnseal.errors import ConfigError, InvalidInput, UpstreamError
from turnseal.gate import scope
from turnseal.guard import compaction, lifecycle
from turnseal.guard.access import Access
from turnseal.guard.actions import Actions, only
from turnseal.guard.attributes import AttributeSource
from turnseal.guard.casework import Cases, PolicyService
from turnseal.guard.core import Core, Who, as_caller
from turnseal.guard.gatekeeper import Gatekeeper
from turnseal.guard.importing import Imported, import_notes
from turnseal.guard.intake import Request
from turnseal.guard.memory import Memory
from turnseal.guard.operator import Operator
from turnseal.guard.repair import Repair
from turnseal.guard.reply import Reply
from turnseal.guard.session import QUICK_CHARS
from turnseal.guard.turn import Turn
from turnseal.guard.upkeep import Upkeep
from turnseal.history import owned
from turnseal.identity import DEFAULT_TENANT, Caller, Principal
from turnseal.identity.authenticate import Authenticator, acting_for
from turnseal.identity.sources import Source
from turnseal.memory import Record, notes
from turnseal.memory.settings import Classification
from turnseal.memory.summaries import Ask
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
    utility: bool  # a title, a summary or the like
    purpose: str | None  # of the memory to recall and extract to


class Guard(Gatekeeper):
    def __init__(
        self,
        config: Config | Mapping[str, Any] | None = None,
        *,
        roles: Roles | None = None,
        facts: Facts | None = None,
        memory_model: Ask | None = None,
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
        source = Source(python=roles) if roles else None
        self.core = Core(config, store, roles=source, facts=sources, memory_model=memory_model)
        _check_models(self.core)
        self.actions = Actions(self.core)
        self.authenticator = Authenticator(store, config.identity, api_key)
        repairs = Repair(self.core, Access(store, None))
        self.quarantine, self.repair = repairs.quarantine, repairs.repair
        self.upkeep = Upkeep(self.core)
        self.upkeep.start(self)
        super().__init__(self.actions)

    @classmethod
    def from_file(cls, path: str | os.PathLike[str], **options: Any) -> Self:
        return cls(configuration.from_file(path), **options)

    def authenticate(self, secret: str, user: str | None = None) -> Caller:
        """The caller behind an application key or an end-user token."""
        return acting_for(self.authenticator.identify(secret), user)

    def operator(self, secret: str) -> Operator:
        return Operator(self.core, secret)

    def policy_service(self, secret: str) -> PolicyService:
        return PolicyService(self.core, secret)

    def attribute_source(self, secret: str) -> AttributeSource:
        return AttributeSource(self.core, secret)

    def cases(self, who: Who) -> Cases:
        only(as_caller(who), "work on cases", "application", "agent")
        return Cases(self.core, as_caller(who))

    def memory(
        self, who: Who, purpose: str | None = None, *, classification: Classification | None = None
    ) -> Memory:
        only(as_caller(who), "use memory directly", "application")
        return Memory(self.core, as_caller(who).principal, purpose, classification)

    def compact(self, who: Who, conversation: str) -> Record:
        """Summarise an owned conversation now, up to its last user turn."""
        only(as_caller(who), "compact a conversation", "application", "agent")
        return compaction.now(self.core, as_caller(who), conversation)

    def export(self, who: Who) -> Json:
        return dict(
            msgspec.to_builtins(lifecycle.export(self.core, _subject(who), by="application"))
        )

    def erase(self, who: Who) -> None:
        lifecycle.erase(self.core, _subject(who), by="application")

    def import_notes(
        self,
        path: str | os.PathLike[str],
        format: notes.Format,
        mapping: Mapping[str, str],
        *,
        tenant: str = DEFAULT_TENANT,
        purpose: str | None = None,
        dry_run: bool = False,
    ) -> list[Imported]:
        with open(path, "rb") as file:
            name = os.path.basename(path)
            return import_notes(self.core, file, name, format, mapping, tenant, purpose, dry_run)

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
            answer = _answer(model(turn.prompt))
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
        small = isinstance(messages, str) and len(messages) < QUICK_CHARS
        turn = await run(functools.partial(self.begin, who, messages, **options), small=small)
        if turn.reply:
            return turn.reply
        try:
            answer = _answer(await model(turn.prompt))
        except Exception as error:
            await run(functools.partial(turn.abort, type(error).__name__))
            raise
        size = len(answer.text) + sum(len(call.arguments) for call in answer.calls)
        return await run(functools.partial(turn.finish, answer), small=size < QUICK_CHARS)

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
            utility=options.get("utility", False),
            purpose=options.get("purpose"),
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
        self.core.background.close()
        self.core.store.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _check_models(core: Core) -> None:
    """A missing model must be noticed now, and not by the first user."""
    core.screen  # noqa: B018
    memory = core.config.memory
    if memory.enabled and memory.extract and core.memory_model("the request's") is None:
        raise ConfigError("Memory extracts with a model: set `memory.model`, or `extract: false`.")


def _subject(who: Who) -> Principal:
    caller = as_caller(who)
    only(caller, "export or erase a user", "application")
    if not caller.principal.named:
        raise InvalidInput("Name the user.")
    return caller.principal


def _answer(result: Any) -> Message:
    if isinstance(result, str):
        result = {"role": "assistant", "content": result}
    try:
        return check_encodable(chat.decode_answer(result))
    except InvalidInput as error:
        raise UpstreamError(f"The model's answer can't be used: {error}.") from None
