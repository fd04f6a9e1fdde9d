"""The `server` section of turnseal.yml."""

from turnseal.settings import Duration, Section, Url


class ServerSettings(Section):
    upstream: Url | None = None
    timeout: Duration = 300  # of silence from the upstream
    cors_origins: tuple[str, ...] = ()
