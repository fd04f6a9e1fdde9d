"""The `memory` section of turnseal.yml."""

from functools import cached_property
from typing import Annotated, Literal, get_args

from pydantic import Field, SecretStr, field_validator

from turnseal.memory.preferences import BUILT_IN, Choices, looks_like_entitlement
from turnseal.settings import Duration, Section, Url

Classification = Literal["public", "internal", "confidential", "restricted"]
CLASSIFICATIONS: tuple[Classification, ...] = get_args(Classification)
NAME = r"^[\w.-]{1,64}$"
Name = Annotated[str, Field(pattern=NAME)]
_DAY = 86400


class ModelSettings(Section):
    url: Url | None = None
    name: str | None = None
    key: SecretStr | None = None
    timeout: Duration = 30


class Attribute(Section):
    source: str  # the name of the one credential that may write it
    purposes: tuple[Name, ...] = Field(min_length=1)
    classification: Classification = "internal"


class Retention(Section):
    preference: Duration = 365 * _DAY
    claim: Duration = 90 * _DAY
    attribute: Duration = 30 * _DAY
    summary: Duration = 90 * _DAY


class MemorySettings(Section):
    enabled: bool = False  # turns recall and extract by themselves
    extract: bool = True
    purpose: Name = "assistant"
    classification: Classification = "internal"
    recall_tokens: int = Field(default=500, ge=1)
    model: ModelSettings = ModelSettings()
    preferences: dict[Name, Choices] = {}
    attributes: dict[Name, Attribute] = {}
    retention: Retention = Retention()

    @field_validator("preferences", "attributes")
    @classmethod
    def _no_entitlements(cls, fields: dict[str, object]) -> dict[str, object]:
        for name, choices in fields.items():
            for word in (name, *(choices if isinstance(choices, tuple) else ())):
                if looks_like_entitlement(word):
                    raise ValueError(
                        f"{word!r} looks like an entitlement. Those are never kept in memory: "
                        "read them from `identity.roles` or `facts`"
                    )
        return fields

    @cached_property
    def schema_of_preferences(self) -> dict[str, Choices]:
        return BUILT_IN | self.preferences
