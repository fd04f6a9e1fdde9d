"""The `alerts` and `telemetry` sections of turnseal.yml."""

import base64
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, SecretStr, model_validator

from turnseal.settings import Duration, Section, Url, nearest
from turnseal.store.tenants import EVERY_TENANT

# Every event that can be sent, and what a notice calls it.
EVENTS = {
    "approval.pending": "A call is waiting for approval",
    "approval.approved": "A call was approved",
    "approval.rejected": "A call was rejected",
    "approval.skipped": "An approval was skipped",
    "approval.timed_out": "An approval timed out",
    "case.review_required": "A case needs review",
    "case.approved": "A case was approved",
    "case.rejected": "A case was rejected",
    "freeze.on": "A freeze is on",
    "freeze.lifted": "A freeze was lifted",
    "kill.on": "The kill switch is on",
    "kill.lifted": "The kill switch was lifted",
    "grant.on": "Access was granted",
    "grant.lifted": "A grant was lifted",
    "quarantine.on": "Memory was quarantined",
    "quarantine.lifted": "A quarantine was lifted",
    "conversation.ended": "A conversation reached end_and_reset",
    "alert": "Alert",
}
WAITING = ("approval.pending", "case.review_required")
OUTCOMES = tuple(e for e in EVENTS if e.startswith(("approval.", "case.")) and e not in WAITING)


def _events(names: tuple[str, ...]) -> tuple[str, ...]:
    """`kill` stands for both `kill.on` and `kill.lifted`."""
    known = {*EVENTS, *(event.partition(".")[0] for event in EVENTS)}
    for name in names:
        if name not in known:
            raise ValueError(f"{name!r} is not an event; {nearest(name, known)}")
    return tuple(event for event in EVENTS if event in names or event.partition(".")[0] in names)


def _signing_secret(secret: SecretStr) -> SecretStr:
    text = secret.get_secret_value().strip()
    try:
        key = base64.b64decode(text.removeprefix("whsec_").rstrip("=") + "==")
    except ValueError:
        key = b""
    if not text.startswith("whsec_") or not 24 <= len(key) <= 64:
        raise ValueError("a secret is `whsec_` and then 24 to 64 random bytes in base64")
    return SecretStr(text)


Events = Annotated[tuple[str, ...], Field(min_length=1), AfterValidator(_events)]
Name = Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]{1,64}$")]


class DestinationSettings(Section):
    url: SecretStr
    events: Events = tuple(EVENTS)
    tenants: tuple[str, ...] = Field(default=(EVERY_TENANT,), min_length=1)


class WebhookSettings(DestinationSettings):
    secrets: tuple[Annotated[SecretStr, AfterValidator(_signing_secret)], ...] = Field(min_length=1)


class NoticeSettings(DestinationSettings):
    events: Events = tuple(event for event in EVENTS if event not in OUTCOMES)
    burst: int = Field(default=10, ge=1)  # messages of one kind, before they are paced
    every: Duration = 300


class AlertSettings(Section):
    webhooks: dict[Name, WebhookSettings] = {}
    notices: dict[Name, NoticeSettings] = {}
    give_up_after: Duration = Field(default=86400, le=5 * 86400)

    @model_validator(mode="after")
    def _names_differ(self) -> Self:
        for name in self.webhooks.keys() & self.notices.keys():
            raise ValueError(f"a webhook and a notice are both called {name!r}")
        return self


class TelemetrySettings(Section):
    logs: Literal["text", "json"] = "text"
    exception_text: bool = False  # an exception's message may quote a conversation
    traces: bool = False
    otlp_endpoint: Url | None = None
    public_metrics: bool = False

    @model_validator(mode="after")
    def _endpoint_is_used(self) -> Self:
        if self.otlp_endpoint and not self.traces:
            raise ValueError("`otlp_endpoint` needs `traces: true`")
        return self
