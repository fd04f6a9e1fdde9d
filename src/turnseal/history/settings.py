"""The `history` section of turnseal.yml."""

from typing import Annotated

from pydantic import Field

from turnseal.identity.principal import UnknownTurns
from turnseal.settings import Duration, Section

TAG_NAME = r"^[\w:.-]+$"


class HistorySettings(Section):
    unknown_turns: UnknownTurns = "refuse"
    documents: tuple[Annotated[str, Field(pattern=TAG_NAME)], ...] = ()
    compact_after: int | None = Field(default=None, ge=100)  # tokens
    retention: Duration = 90 * 86400
