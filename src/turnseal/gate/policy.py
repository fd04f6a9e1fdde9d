"""The policy, as written in turnseal.yml."""

import re
from collections.abc import Iterator
from functools import cached_property
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator
from pydantic_core import PydanticCustomError

from turnseal.gate import amounts, arguments, asking, schemas
from turnseal.gate.expression import Cel
from turnseal.identity.sources import Source
from turnseal.parsing import Json
from turnseal.settings import Duration, Section, Url, nearest

Outcome = Literal["allow", "approval", "deny"]
Raised = Literal["steer", "restate", "end_and_reset"]
Names = Annotated[tuple[str, ...], BeforeValidator(lambda v: [v] if isinstance(v, str) else v)]
SPEAKERS = ("user", "system")
TEXT = ":text"
FACTS = "facts."


class Origin(NamedTuple):
    """An origin that the policy names in a tool's result."""

    name: str
    path: tuple[str, ...] | None  # None for the result's whole text


class Budget(Section):
    sum: Cel | None = None  # left out, calls are counted
    max: float = Field(ge=0, strict=True)
    per: Literal["session", "principal", "tenant"] = "principal"
    window: Duration | None = None
    name: str | None = None  # budgets with one name share what is spent, across tools


class Rule(Section):
    effect: Literal["read", "write", "outbound", "irreversible"]
    frozen_ok: bool = False
    json_schema: Json | None = Field(default=None, alias="schema")
    require: Cel | None = None
    allow: Cel | None = None
    otherwise: Literal["deny", "approval"] = "deny"
    confirm: bool = False
    from_level: dict[Raised, Literal["approval", "deny"]] = {}
    connection: str | None = None
    environments: Names | None = None
    origins: dict[str, Names] = {}
    free: Names = ()
    links: Names | None = None
    vouches_if: dict[str, Names] = {}
    sensitive: bool | re.Pattern[str] = False
    asked: Names = ()
    budgets: tuple[Budget, ...] = ()
    kill_if: Cel | None = None
    kill_scope: Literal["principal", "tenant", "all"] = "principal"

    @field_validator("json_schema")
    @classmethod
    def _usable(cls, schema: Json) -> Json:
        arguments.validator(schema)
        schemas.check_keywords(schema)
        return schema

    @field_validator("asked")
    @classmethod
    def _words(cls, words: tuple[str, ...]) -> tuple[str, ...]:
        asking.pattern(words)
        return words

    @model_validator(mode="after")
    def _otherwise_acts(self) -> Self:
        if "otherwise" in self.model_fields_set and not (self.allow or self.budgets):
            advice = (
                "Remove it: an argument that fails `origins` always waits for approval"
                if self.origins
                else f"Add `allow: false` for {self.otherwise} on every call, or a condition"
            )
            problem = f"acts only when `allow` or `budgets` fails, and there is neither. {advice}"
            raise PydanticCustomError("key", "{problem}", {"key": "otherwise", "problem": problem})
        return self

    @cached_property
    def expressions(self) -> tuple[Cel, ...]:
        sums = (budget.sum for budget in self.budgets)
        return tuple(e for e in (self.require, self.allow, self.kill_if, *sums) if e)

    @cached_property
    def facts(self) -> frozenset[str]:
        vouching = (o.split(".")[1] for o in self.named_origins() if o.startswith(FACTS))
        return frozenset(vouching).union(*(e.facts for e in self.expressions))

    @cached_property
    def mentioned(self) -> frozenset[str]:
        checked = (name for e in self.expressions if e is not self.kill_if for name in e.arguments)
        named = {*self.origins, *self.free}
        # Where the rule names parts of an argument, a condition on it doesn't cover the others.
        return frozenset(named | (set(checked) - {name.partition(".")[0] for name in named}))

    @cached_property
    def limited(self) -> tuple[amounts.Amount, ...]:
        limits = (e.tree for e in (self.require, self.allow) if e)
        sums = (budget.sum.tree for budget in self.budgets if budget.sum)
        return amounts.limited(limits, sums, self.json_schema or {})

    @cached_property
    def lowest_limit(self) -> float | None:
        """The lowest upper bound that `allow` puts on an amount."""
        return min(self.allow.upper_bounds(), default=None) if self.allow else None

    @cached_property
    def link_origins(self) -> tuple[str, ...]:
        named = ("user", *(origin for origins in self.origins.values() for origin in origins))
        return tuple(dict.fromkeys(named)) if self.links is None else self.links

    @cached_property
    def request_words(self) -> re.Pattern[str]:
        return asking.pattern(self.asked)

    def named_origins(self) -> Iterator[str]:
        for origins in (*self.origins.values(), *self.vouches_if.values()):
            yield from origins
        yield from self.link_origins if self.free else ()


class Sequence(Section):
    calls: tuple[Names, ...] = Field(min_length=2)
    then: Literal["alert", "approval", "deny", "kill"] = "approval"


class Unusual(Section):
    after: int = Field(default=1000, ge=1)  # calls in a tenant before a new pair stands out
    then: Literal["alert", "approval", "ignore"] = "alert"


class ApprovalSettings(Section):
    timeout: Duration = 86400  # for someone to decide
    valid_for: Duration = 3600  # for the application to redeem it
    callback: Url | None = None


class Example(Section):
    tool: str
    args: Json = {}
    expect: Outcome
    name: str = ""
    user: str = "example"
    roles: Names = ()
    said: Names = ()
    returned: Json = {}  # earlier results, by tool
    facts: Json = {}
    frozen: bool = False
    granted: bool = False


class Policy(Section):
    tools: dict[str, Rule] = {}
    connections: dict[str, str] = {}  # each connection's environment
    facts: dict[str, Source] = {}
    sequences: dict[str, Sequence] = {}
    unusual: Unusual = Unusual()
    narrow_scope: bool = False
    approvals: ApprovalSettings = ApprovalSettings()
    examples: tuple[Example, ...] = ()

    @model_validator(mode="after")
    def _names_exist(self) -> Self:
        for tool, rule in self.tools.items():
            if rule.connection and rule.connection not in self.connections:
                raise _unknown(("tools", tool, "connection"), rule.connection, self.connections)
            for origin in rule.named_origins():
                if origin not in SPEAKERS and not (_is_fact(origin) or self._tool_of(origin)):
                    facts = (FACTS + name for name in self.facts)
                    raise _unknown(("tools", tool), origin, [*SPEAKERS, *self.tools, *facts])
        for name, sequence in self.sequences.items():
            for tool in {tool for step in sequence.calls for tool in step} - set(self.tools):
                raise _unknown(("sequences", name, "calls"), tool, self.tools)
        return self

    @cached_property
    def named_origins(self) -> frozenset[str]:
        return frozenset(origin for rule in self.tools.values() for origin in rule.named_origins())

    @cached_property
    def vouching(self) -> dict[str, list[Origin]]:
        """For each tool, the parts of its result that some rule trusts."""
        found: dict[str, list[Origin]] = {}
        for origin in sorted(self.named_origins - set(SPEAKERS)):
            if origin.startswith(FACTS):
                continue
            tool = self._tool_of(origin)
            rest = origin[len(tool) :]
            path = None if rest == TEXT else tuple(rest.split(".")[1:])
            found.setdefault(tool, []).append(Origin(origin, path))
        return found

    def _tool_of(self, origin: str) -> str:
        # Tool names may hold dots themselves, so the longest that fits is meant.
        fits = (t for t in self.tools if origin in (t, t + TEXT) or origin.startswith(t + "."))
        return max(fits, key=len, default="")


def _is_fact(origin: str) -> bool:
    return origin.startswith(FACTS) and origin.split(".")[1].isidentifier()


def _unknown(path: tuple[str, ...], name: str, known: Any) -> PydanticCustomError:
    problem = f"{name!r} is not defined; {nearest(name, known)}"
    return PydanticCustomError("key", "{problem}", {"path": path, "problem": problem})
