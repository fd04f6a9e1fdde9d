"""The `mcp` section of turnseal.yml."""

import shlex
from pathlib import Path
from typing import Annotated, Self

from pydantic import BeforeValidator, ConfigDict, Field, SecretStr, model_validator

from turnseal.settings import Duration, Section, Url

_Words = Annotated[
    tuple[str, ...], BeforeValidator(lambda v: shlex.split(v) if isinstance(v, str) else v)
]


class McpServer(Section):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    command: _Words = ()
    env: dict[str, SecretStr] = {}
    url: Url | None = None
    headers: dict[str, SecretStr] = {}
    prefix: str = Field(default="", pattern=r"^[A-Za-z0-9_.-]*$")

    @model_validator(mode="after")
    def _one_way_in(self) -> Self:
        if bool(self.command) == bool(self.url):
            raise ValueError("give either `command` or `url`")
        if self.env if self.url else self.headers:
            raise ValueError("`env` goes with `command`, and `headers` with `url`")
        return self


class McpSettings(Section):
    servers: dict[Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]+$")], McpServer] = {}
    pins: Path = Path("turnseal.mcp.lock")
    timeout: Duration = 300  # for a server to answer, or a person to answer its question
    refresh: Duration = 60  # between looks at the definitions, for servers that don't announce
    idle: Duration = 8 * 3600  # without a call, before an unnamed conversation ends
