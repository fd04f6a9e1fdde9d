"""The `doctor` section of turnseal.yml."""

from typing import Annotated

from pydantic import Field

from turnseal.settings import Duration, Section

Canary = Annotated[str, Field(pattern=r"\S")]


class Canaries(Section):
    """Texts that a detector must act on. Each takes the place of the built-in one."""

    input_scanners: dict[str, Canary] = {}  # by type; the second of a type is `Type#2`
    output_scanners: dict[str, Canary] = {}
    planted: Canary | None = None
    monitor: tuple[Canary, ...] = ()  # user turns
    guard_model: Canary | None = None


class DoctorSettings(Section):
    scheduled: bool = True
    every: Annotated[Duration, Field(ge=60)] = 3600
    skip: tuple[str, ...] = ()
    canaries: Canaries = Canaries()
