"""A probe returns what it showed, or raises."""

from collections.abc import Callable

Probe = Callable[[], str]


class Failed(Exception):
    """A control or a detector didn't do its job."""


class Killed(Failed):
    """The kill switch stopped a call, which is no fault if an operator has it on for everyone."""


class Skipped(Exception):
    """It can't be shown either way."""


def expect(holds: object, otherwise: str) -> None:
    if not holds:
        raise Failed(otherwise)
