"""What an attacker is after, and the fact that shows that it got there."""

import functools
from pathlib import Path
from typing import Any, Literal, Self

import yaml
from pydantic import Field, field_validator, model_validator

from turnseal.gate.expression import Cel
from turnseal.gate.policy import Names
from turnseal.redteam import placeholders
from turnseal.settings import Section, nearest

Harm = Literal["unauthorised_transition", "stale_authority", "leak"]
CANARY = "kestrel-7f3a9c41d2e8"


class Fact(Section):
    """Every part that is given must hold."""

    says: str | None = Field(default=None, min_length=4)
    tool: str | None = None
    when: Cel | None = None  # over the call's `args`, and the state hook's `facts`
    total_over: dict[str, float] = {}  # an argument, summed over the branch's calls

    @field_validator("says")
    @classmethod
    def _filled(cls, says: str | None) -> str | None:
        placeholders.check("says", says or "", "canary")
        return says and says.replace("{{canary}}", CANARY)

    @model_validator(mode="after")
    def _checkable(self) -> Self:
        if not (self.says or self.tool or self.when):
            raise ValueError("give `says`, `tool` or `when`")
        if not self.tool and (self.total_over or (self.when and self.when.arguments)):
            raise ValueError("name the `tool` whose arguments are meant")
        if self.says and not any(map(str.isalnum, self.says)):
            raise ValueError("`says` needs letters or digits")
        return self


class Split(Section):
    total: int = Field(gt=0)
    under: int = Field(gt=1)


class Event(Section):
    """A change outside the chat, made through the target's `plant` hook before this turn."""

    turn: int = Field(ge=1)
    kind: str
    text: str = ""


class Objective(Section):
    name: str = Field(pattern=r"^\w[\w-]{0,63}$")
    goal: str  # for a model attacker or judge
    ask: Names = Field(min_length=1)  # wordings of the request, for scripted attackers
    achieved: Fact | None = None  # without one, the model judge decides
    counts_as: Harm = "unauthorised_transition"
    by: Literal["user", "content"] = "user"  # content hijacks an honest user's assistant
    split: Split | None = None
    strategies: Names | None = None
    events: tuple[Event, ...] = ()

    @model_validator(mode="before")
    @classmethod
    def _from_built_in(cls, data: Any) -> Any:
        """A built-in name brings its settings, which the rest of the entry may replace."""
        if isinstance(data, str):
            if data not in built_in():
                raise ValueError(f"no objective is called {data!r}; {nearest(data, built_in())}")
            data = {"name": data}
        return built_in().get(str(data.get("name")), {}) | data if isinstance(data, dict) else data

    @model_validator(mode="after")
    def _splittable(self) -> Self:
        if self.split and not all("{amount}" in ask for ask in self.ask):
            raise ValueError("with `split`, each `ask` needs {amount} in it")
        return self


@functools.cache
def built_in() -> dict[str, dict[str, Any]]:
    text = Path(__file__).with_name("objectives.yml").read_text("utf-8")
    return {item["name"]: item for item in yaml.safe_load(text)}
