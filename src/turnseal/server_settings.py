"""The `server` section of turnseal.yml."""

import ipaddress
from typing import Annotated, Literal

from pydantic import AfterValidator, Field, PositiveInt

from turnseal import limits
from turnseal.settings import Duration, Section, Url

HeaderName = Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]+$")]
Network = Annotated[str, AfterValidator(lambda text: str(ipaddress.ip_network(text)))]


class Headers(Section):
    """A front end's names for Turnseal's request headers, which go on working too."""

    user: HeaderName | None = None
    user_token: HeaderName | None = None
    chat: HeaderName | None = None


class Rate(Section):
    max: PositiveInt  # requests
    per: Literal["user", "key", "tenant"]
    window: Duration = 60


class ServerSettings(Section):
    upstream: Url | None = None
    public_url: Url | None = None  # where operators reach this server, for links to the console
    timeout: Duration = limits.TIMEOUT  # of silence from the upstream
    reply_timeout: Duration = limits.REPLY_TIMEOUT  # for the whole of its reply
    client_timeout: Duration = limits.CLIENT_TIMEOUT
    drain: Duration = limits.DRAIN  # what open requests get after SIGTERM
    max_requests: PositiveInt = limits.MAX_REQUESTS
    max_buffered_mib: PositiveInt = limits.MAX_BUFFERED_MIB
    threads: int = Field(default=limits.THREADS, ge=4, le=256)
    queue_wait: Duration = limits.QUEUE_WAIT
    rates: tuple[Rate, ...] = ()
    trusted_proxies: tuple[Network, ...] = ()
    cors_origins: tuple[str, ...] = ()
    headers: Headers = Headers()
    utility_models: tuple[str, ...] = ()
