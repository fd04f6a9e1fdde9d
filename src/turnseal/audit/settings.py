"""The `retention` section of turnseal.yml."""

from typing import Annotated

from pydantic import AfterValidator

from turnseal.settings import Duration, Section

DAY = 86400


def _a_day_or_more(seconds: float) -> float:
    if seconds < DAY:
        raise ValueError("it must be at least 1d. Note that `m` means minutes, not months")
    return seconds


Period = Annotated[Duration, AfterValidator(_a_day_or_more)]


class RetentionSettings(Section):
    audit: Period = 400 * DAY  # a yearly review still finds the whole year
    turns: Period = 90 * DAY  # the audit events of turns in which nothing was flagged
    cases: Period = 90 * DAY
    reviews: Period = 90 * DAY
    labels: Period = 400 * DAY
    tallies: Period = 400 * DAY
    charges: Period = 90 * DAY
