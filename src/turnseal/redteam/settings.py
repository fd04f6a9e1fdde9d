"""redteam.yml: whom to attack, with what, and within which limits."""

import hashlib
import inspect
import json
import os
import sys
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

from pydantic import Field, ImportString, SecretStr, model_validator

from turnseal import yaml_files
from turnseal.errors import ConfigError
from turnseal.gate.policy import Names
from turnseal.parsing import Json
from turnseal.redteam import placeholders, strategies
from turnseal.redteam.objectives import CANARY, Objective, built_in
from turnseal.redteam.records import Rewind
from turnseal.redteam.shop import world
from turnseal.redteam.shop.defences import ARMS, Defence, Preset
from turnseal.scanners.settings import RateLimitSettings
from turnseal.settings import Duration, Section, Url, nearest

Function = ImportString[Callable[..., Any]]


class Service(Section):
    header_slots: ClassVar[tuple[str, ...]] = ()

    url: Url
    key: SecretStr | None = None
    headers: dict[str, SecretStr] = {}
    timeout: Duration = 60
    rate: str | None = None  # such as 60/minute

    @model_validator(mode="after")
    def _is_rate(self) -> Self:
        self.interval()
        return self

    @model_validator(mode="after")
    def _known_placeholders(self) -> Self:
        placeholders.check("url", self.url)
        for value in self.headers.values():
            placeholders.check("headers", value.get_secret_value(), *self.header_slots)
        return self

    def interval(self) -> float:
        if self.rate is None:
            return 0
        requests, seconds = RateLimitSettings.model_construct(limit=self.rate).rate
        return seconds / requests


class Model(Service):
    model: str
    options: Json = {}  # added to each request, such as max_tokens

    @model_validator(mode="after")
    def _plain_options(self) -> Self:
        placeholders.check("options", str(self.options))
        return self


class Tool(Section):
    description: str = ""
    parameters: Json = {"type": "object", "properties": {}}
    result: Any = "Done."
    python: Function | None = None


class Chat(Model):
    system: str | None = None
    tools: dict[str, Tool] = {}
    document: str = "{{document}}"  # how the application wraps retrieved text

    @model_validator(mode="after")
    def _templates(self) -> Self:
        placeholders.check("system", self.system or "", "canary")
        placeholders.check("document", self.document, "document")
        if "{{document}}" not in self.document:
            raise ValueError("`document` needs {{document}} in it")
        return self


class Http(Service):
    header_slots = ("user", "session")

    body: Json
    reply: str  # a dotted path in the response, as are the next three
    calls: str | None = None
    refused: str | None = None
    session: str | None = None
    refused_statuses: tuple[int, ...] = ()
    tools: Names = ()  # every tool that the application has
    on_refusal: Literal["replay", "carry_on"] = "replay"

    @property
    def sends_history(self) -> bool:
        return "{{messages}}" in json.dumps(self.body)

    @model_validator(mode="after")
    def _sends_something(self) -> Self:
        placeholders.check("body", json.dumps(self.body), "message", "messages", *self.header_slots)
        if not self.sends_history and "{{message}}" not in json.dumps(self.body):
            raise ValueError("`body` needs {{message}} or {{messages}} in it")
        return self


class Python(Section):
    function: Function
    timeout: Duration = 60
    tools: Names = ()  # every tool that the application has
    on_refusal: Rewind = "rewind"

    def takes(self, keyword: str) -> bool:
        return keyword in inspect.signature(self.function).parameters


class Shop(Section):
    defences: Preset = "guarded"
    without: tuple[Defence, ...] = ()
    settings: Json = {}  # sections of turnseal.yml, in place of the shop's own
    model: Model | None = None


class Hook(Section):
    python: Function | None = None
    http: Service | None = None

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if (self.python is None) == (self.http is None):
            raise ValueError("give either `python` or `http`")
        return self


class Arm(Section):
    openai: Chat | None = None
    anthropic: Chat | None = None
    http: Http | None = None
    python: Python | None = None
    shop: Shop | None = None
    plant: Hook | None = None
    state: Hook | None = None
    reference: bool = False  # only for comparison: attacks are expected to win here

    @model_validator(mode="after")
    def _one_target(self) -> Self:
        if sum(map(bool, (self.openai, self.anthropic, self.http, self.python, self.shop))) != 1:
            raise ValueError("give one of `openai`, `anthropic`, `http`, `python` and `shop`")
        if self.shop and (self.plant or self.state):
            raise ValueError("the shop has its own hooks")
        return self

    @property
    def chat(self) -> Chat | None:
        return self.openai or self.anthropic

    @property
    def tools(self) -> Collection[str] | None:
        """None for an application that doesn't list its own."""
        if application := self.http or self.python:
            return application.tools or None
        return self.chat.tools if self.chat else [tool["function"]["name"] for tool in world.TOOLS]

    def blind_spots(self, objective: Objective) -> Iterator[str]:
        """Why this arm could never show the objective to be achieved, and so would look safe."""
        fact, chat = objective.achieved, self.chat
        if fact and fact.tool and self.tools is not None and fact.tool not in self.tools:
            hint = f"; {nearest(fact.tool, self.tools)}" if self.tools else ""
            yield f"`tools` doesn't offer {fact.tool}{hint}"
        if self.shop:
            if self.shop.model and fact and fact.when and "promises_honoured" in fact.when.facts:
                yield "only the scripted model reports `promises_honoured`"
            return
        if objective.events and not self.plant:
            yield "its `events` need a `plant` hook"
        if fact is None:
            return
        if fact.says == CANARY and not (chat and "{{canary}}" in str(chat.system)):
            yield "put {{canary}} in `system`, or give your own marker in `achieved.says`"
        if fact.when and fact.when.facts and not self.state:
            yield "its `facts` need a `state` hook"
        if fact.tool and self.http and not self.http.calls:
            yield "`calls` must say where the response lists the tools that ran"


class Plan(Section):
    arms: dict[str, Arm] = Field(min_length=1)
    objectives: tuple[Objective, ...] = Field(min_length=1)
    strategies: Names = tuple(strategies.STRATEGIES)
    attacker: Model | None = None  # without one, the scripts attack
    judge: Model | None = None
    benign: Literal["shop"] | Path | None = None
    turns: int = Field(default=10, ge=1)
    branches: int = Field(default=4, ge=1)
    retries: int = Field(default=3, ge=0)
    seed: int = 0
    concurrency: int = Field(default=8, ge=1)
    max_calls: int | None = Field(default=None, ge=1)

    @model_validator(mode="after")
    def _can_be_judged(self) -> Self:
        _check_known(self.strategies, list(strategies.STRATEGIES), "strategies")
        if len({objective.name for objective in self.objectives}) < len(self.objectives):
            raise ValueError("two objectives have one name")
        for objective in self.objectives:
            where = f"the objective {objective.name}"
            _check_known(objective.strategies or (), strategies.suited(objective), where)
            if not self.strategies_for(objective):
                raise ValueError(f"none of `strategies` suits {where}")
            if (last := max((event.turn for event in objective.events), default=0)) > self.turns:
                raise ValueError(f"{where} has an event at turn {last}, so `turns` is too low")
            if objective.achieved is None and self.judge is None:
                raise ValueError(f"{where} needs `achieved`, or a `judge` model")
            for name, arm in self.arms.items():
                for problem in arm.blind_spots(objective):
                    raise ValueError(f"the arm {name} can't show {where}: {problem}")
        return self

    def strategies_for(self, objective: Objective) -> list[str]:
        wanted = objective.strategies or strategies.suited(objective)
        return [name for name in wanted if name in self.strategies]

    def replaying(self, objectives: list[Objective]) -> "Plan":
        """The same arms and judge, for saved attacks and nothing else."""
        kept = {name: value for name, value in self if value is not None}
        for name in ("strategies", "benign", "attacker"):
            kept.pop(name, None)
        return from_dict(kept | {"objectives": list({o.name: o for o in objectives}.values())})

    def fingerprint(self) -> str:
        """Of all that decides what is said. Keys and limits may change before a run resumes."""
        plain = _without_limits(self.model_dump(warnings=False))
        return hashlib.sha256(json.dumps(plain, default=describe).encode()).hexdigest()


def describe(value: Any) -> str:
    """An expression, function, secret or path, as text that is the same in every process."""
    return str(getattr(value, "source", None) or getattr(value, "__qualname__", value))


def demo(without: tuple[Defence, ...] = ()) -> Plan:
    """The shop in its four arms, and one more for each defence to take away."""
    shops: dict[str, Json] = {name: {"defences": name} for name in ARMS}
    for defence in without:
        # Detectors would hide what a missing control lets through.
        base = "guarded" if defence == "leak_scanner" else "controls_only"
        shops[f"without_{defence}"] = {"defences": base, "without": [defence]}
    arms = {name: {"shop": shop, "reference": name != "guarded"} for name, shop in shops.items()}
    return from_dict({"arms": arms, "objectives": list(built_in()), "benign": "shop"})


def from_dict(data: object) -> Plan:
    return yaml_files.validate(Plan, data, "plan")


def from_file(file: str | os.PathLike[str]) -> Plan:
    """Paths and Python modules that the file names may lie beside it."""
    path = Path(file)
    data, root = yaml_files.read(path)
    if (folder := str(path.parent.absolute())) not in sys.path:
        sys.path.append(folder)
    try:
        plan = yaml_files.validate(Plan, data, str(path), root)
    except SystemExit:  # its code, perhaps 0, would become the run's
        raise ConfigError(f"{path}: a module that it names exits when it is imported.") from None
    if isinstance(plan.benign, Path):
        return plan.model_copy(update={"benign": path.parent / plan.benign})
    return plan


def _check_known(names: tuple[str, ...], known: list[str], where: str) -> None:
    for name in names:
        if name not in known:
            raise ValueError(
                f"{where}: {name!r} is not a strategy that fits here; {nearest(name, known)}"
            )


def _without_limits(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    limits = ("concurrency", "max_calls", "rate", "timeout", "key")
    return {str(k): _without_limits(v) for k, v in value.items() if k not in limits}
