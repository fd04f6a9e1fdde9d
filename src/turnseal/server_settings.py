"""The `server` section of turnseal.yml."""

from typing import Annotated

from pydantic import Field

from turnseal.settings import Duration, Section, Url

HeaderName = Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]+$")]


class Headers(Section):
    """A front end's names for Turnseal's request headers, which go on working too."""

    user: HeaderName | None = None
    user_token: HeaderName | None = None
    chat: HeaderName | None = None


class ServerSettings(Section):
    upstream: Url | None = None
    public_url: Url | None = None  # where operators reach this server, for links to the console
    timeout: Duration = 300  # of silence from the upstream
    cors_origins: tuple[str, ...] = ()
    headers: Headers = Headers()
    utility_models: tuple[str, ...] = ()
