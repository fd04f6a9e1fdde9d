"""The sections of scanners.yml, as LLM Guard and gorget have them."""

import re
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, SecretStr, field_validator, model_validator

from turnseal.settings import Section

MODEL_PARAMS = ("model", "model_path", "recognizer_conf")

_RATE = re.compile(r"([1-9]\d{0,8}) ?(?:/|per) ?([1-9]\d{0,5})? ?(second|minute|hour|day)s?")
_SECONDS = {"second": 1, "minute": 60, "hour": 3600, "day": 86400}


class AppSettings(Section):
    scan_fail_fast: bool = False
    scan_prompt_timeout: float = Field(default=30, gt=0)  # seconds, for conversations too
    scan_output_timeout: float = Field(default=30, gt=0)
    # Accepted so that an existing file loads. `unsupported` names them.
    name: str | None = None
    port: int | None = None
    log_level: str | None = None
    log_json: bool | None = None
    lazy_load: bool | None = None


class RateLimitSettings(Section):
    enabled: bool = False
    limit: str = "100/minute"

    @field_validator("limit")
    @classmethod
    def _is_rate(cls, limit: str) -> str:
        _rate(limit)
        return limit

    @property
    def rate(self) -> tuple[int, int]:
        """So many requests in so many seconds."""
        return _rate(self.limit)


class AuthSettings(Section):
    type: Literal["http_bearer", "http_basic"] = "http_bearer"
    token: SecretStr = SecretStr("")
    username: str = ""
    password: SecretStr = SecretStr("")
    may_suppress: bool = False

    @property
    def secret(self) -> str:
        return (self.token if self.type == "http_bearer" else self.password).get_secret_value()


class ExporterSettings(Section):
    exporter: str = ""
    endpoint: str = ""


class RiskSettings(Section):
    enabled: bool = False
    decay: float = Field(default=0.7, ge=0, le=1)
    threshold: float = Field(default=1.2, gt=0)
    min_score: float = Field(default=0.2, ge=0, le=1)


class ConversationSettings(Section):
    window: int = Field(default=3, ge=1)
    scan_tool_messages: bool = True
    risk: RiskSettings = RiskSettings()


class ScannerEntry(Section):
    type: str
    params: dict[str, Any] = {}

    def beside(self, folder: Path) -> Self:
        """A model that is a folder beside the config file becomes that folder's path."""
        found = {
            key: str(folder.absolute() / value)
            for key, value in self.params.items()
            if key in MODEL_PARAMS and isinstance(value, str) and (folder / value).is_dir()
        }
        return (
            self
            if self.type == "GuardModel"
            else self.model_copy(update={"params": self.params | found})
        )


class ScannerSettings(Section):
    app: AppSettings = AppSettings()
    rate_limit: RateLimitSettings = RateLimitSettings()
    auth: AuthSettings | None = None
    tracing: ExporterSettings = ExporterSettings()
    metrics: ExporterSettings = ExporterSettings(exporter="prometheus")
    conversation: ConversationSettings = ConversationSettings()
    input_scanners: tuple[ScannerEntry, ...] = (
        ScannerEntry(type="PromptInjection"),
        ScannerEntry(type="HarmfulIntent"),
    )
    output_scanners: tuple[ScannerEntry, ...] = ()

    @model_validator(mode="after")
    def _risk_has_a_source(self) -> Self:
        types = {entry.type for entry in self.input_scanners}
        if self.conversation.risk.enabled and "PromptInjection" not in types:
            raise ValueError("conversation.risk needs a PromptInjection scanner in input_scanners")
        return self

    def with_models_beside(self, folder: Path) -> Self:
        lists = ("input_scanners", "output_scanners")
        return self.model_copy(
            update={
                name: tuple(entry.beside(folder) for entry in getattr(self, name))
                for name in self.model_fields_set.intersection(lists)
            }
        )


def _rate(limit: str) -> tuple[int, int]:
    match = _RATE.fullmatch(limit.strip().lower())
    if not match:
        raise ValueError(f"{limit!r} is not a rate: write it like 100/minute")
    return int(match[1]), int(match[2] or 1) * _SECONDS[match[3]]
