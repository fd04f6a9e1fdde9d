"""Where notices go. A URL may be a secret, so it is never in an error or a log."""

import contextvars
import logging
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Protocol

import msgspec

from turnseal.alerts import wording
from turnseal.alerts.notices import Notice
from turnseal.alerts.outbox import Wants
from turnseal.alerts.settings import OUTCOMES, AlertSettings, NoticeSettings, WebhookSettings
from turnseal.errors import ConfigError
from turnseal.store.tenants import EVERY_TENANT

CALLBACK = "approvals.callback"
_TIMEOUT = 10
_TELLTALES = ("apprise", "httpx", "urllib3.connection", "urllib3.connectionpool")  # log URLs
_hushed = contextvars.ContextVar[list[str] | None]("hushed", default=None)


@dataclass(frozen=True)
class Pace:
    burst: int
    every: float


class Destination(Protocol):
    name: str
    wants: Wants
    pace: Pace | None  # for people, who get one message for many notices

    def send(self, listed: Sequence[Notice], more: int) -> str:
        """Returns what went wrong, or nothing."""


def configured(
    settings: AlertSettings, public_url: str | None, callback: str | None = None
) -> list[Destination]:
    return [
        *(Webhook(name, each, public_url) for name, each in settings.webhooks.items()),
        *(Chat(name, each, public_url) for name, each in settings.notices.items()),
        *([Callback(callback)] if callback else []),
    ]


def attempt(destination: Destination, listed: Sequence[Notice], more: int = 0) -> str:
    try:
        with _hush():
            return destination.send(listed, more)
    except Exception as error:  # its message may hold the URL
        return type(error).__name__


class Webhook:
    """Signed as Standard Webhooks has it, once with each secret."""

    pace: Pace | None = None

    def __init__(self, name: str, settings: WebhookSettings, public_url: str | None) -> None:
        import standardwebhooks

        self.name, self.wants = name, Wants(settings.events, settings.tenants)
        self._poster = _Poster(settings.url.get_secret_value(), f"alerts.webhooks.{name}.url")
        self._signers = [standardwebhooks.Webhook(s.get_secret_value()) for s in settings.secrets]
        self._public_url = public_url

    def send(self, listed: Sequence[Notice], more: int) -> str:
        (notice,), now = listed, datetime.now(UTC)
        data = {"id": notice.subject, "tenant": notice.tenant, **notice.fields}
        if link := wording.link(self._public_url, notice):
            data["url"] = link
        at = datetime.fromtimestamp(notice.at, UTC)
        body = msgspec.json.encode({"type": notice.event, "timestamp": at, "data": data})
        signatures = (signer.sign(notice.id, now, body.decode()) for signer in self._signers)
        headers = {
            "webhook-id": notice.id,
            "webhook-timestamp": str(int(now.timestamp())),
            "webhook-signature": " ".join(signatures),
        }
        return self._poster.post(body, headers)


class Callback:
    """An approval's outcome, unsigned. It is a hint: the application still has to redeem."""

    name = CALLBACK
    wants = Wants(tuple(e for e in OUTCOMES if e.startswith("approval.")), (EVERY_TENANT,))
    pace: Pace | None = None

    def __init__(self, url: str) -> None:
        self._poster = _Poster(url, CALLBACK)

    def send(self, listed: Sequence[Notice], more: int) -> str:
        (notice,) = listed
        status = notice.event.removeprefix("approval.")
        body = {name: notice.fields.get(name) for name in ("tool", "user", "conversation")}
        body |= {"id": notice.subject, "status": status, "tenant": notice.tenant}
        return self._poster.post(msgspec.json.encode(body), {})


class Chat:
    """Slack, Telegram, e-mail, or anything else that Apprise reaches."""

    def __init__(self, name: str, settings: NoticeSettings, public_url: str | None) -> None:
        import apprise

        self.name, self.wants = name, Wants(settings.events, settings.tenants)
        self.pace: Pace | None = Pace(settings.burst, settings.every)
        self._public_url = public_url
        asset = apprise.AppriseAsset(
            app_id="Turnseal",
            app_desc="Turnseal",
            image_url_mask="",  # or each message would load Apprise's icon from the web
            image_url_logo="",
            http_redirects=False,
        )
        with _hush():
            service = apprise.Apprise.instantiate(settings.url.get_secret_value().strip(), asset)
        if service is None:
            raise ConfigError(
                f"alerts.notices.{name}.url: Apprise can't use this URL. Write it like "
                "slack://A/B/C, tgram://TOKEN/CHAT or mailtos://USER:PASSWORD@HOST?to=ADDRESS."
            )
        self._service = service

    def send(self, listed: Sequence[Notice], more: int) -> str:
        from apprise import NotifyFormat

        title, body = wording.message(listed, more, self._public_url)
        # The service itself, since Apprise's dispatcher has threads that would hold up an exit.
        if self._service.notify(body=body, title=title, body_format=NotifyFormat.TEXT):
            return ""
        status = re.search(r"error=(\d{3})\b", " ".join(_hushed.get() or ()))
        return f"HTTP {status[1]}" if status else "the service refused it or can't be reached"


class _Poster:
    def __init__(self, url: str, setting: str) -> None:
        import httpx

        try:
            self._url = httpx.URL(url.strip())
            usable = self._url.scheme in ("http", "https") and self._url.host
        except (httpx.InvalidURL, ValueError):
            usable = False
        if not usable:
            raise ConfigError(f"{setting}: this is not an http:// or https:// URL.")
        self._tls = httpx.create_ssl_context()  # slow to make

    def post(self, body: bytes, headers: dict[str, str]) -> str:
        """Follows no redirect, and doesn't read the answer, which could be endless."""
        import httpx

        headers = {"content-type": "application/json", "user-agent": "Turnseal"} | headers
        with httpx.stream(
            "POST", self._url, content=body, headers=headers, timeout=_TIMEOUT, verify=self._tls
        ) as response:
            return "" if response.is_success else f"HTTP {response.status_code}"


@contextmanager
def _hush() -> Iterator[None]:
    """Hold back what libraries log here, in this thread only."""
    for name in _TELLTALES:
        logging.getLogger(name).addFilter(_unless_hushed)
    token = _hushed.set([])
    try:
        yield
    finally:
        _hushed.reset(token)


def _unless_hushed(record: logging.LogRecord) -> bool:
    if (held := _hushed.get()) is not None and record.levelno >= logging.WARNING:
        held.append(record.getMessage())
    return held is None
