"""What an operator asks of the log, and the checks on it."""

import contextlib
import math
from datetime import UTC, date, datetime, timedelta

import msgspec

from turnseal import limits
from turnseal.audit.events import KINDS
from turnseal.errors import InvalidInput
from turnseal.settings import nearest, seconds

Position = tuple[float, int]  # a time and a `seq`, which order events


class Query(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """Every field that is given must match. Blank ones are left out."""

    tenant: str | None = None
    kind: str | None = None
    user: str | None = None
    conversation: str | None = None
    subject: str | None = None
    since: str | None = None
    until: str | None = None
    before: str | None = None  # from the last page


def checked(query: Query) -> Query:
    given = {}
    for name, value in msgspec.structs.asdict(query).items():
        if value is None:
            continue
        if not isinstance(value, str) or len(value) > limits.NAME_CHARS:
            raise InvalidInput(f"`{name}` must be text of at most {limits.NAME_CHARS} characters.")
        if any(c < " " or "\ud800" <= c <= "\udfff" for c in value.strip()):
            raise InvalidInput(f"`{name}` can't hold control characters.")
        if value.strip():
            given[name] = value.strip()
    if (kind := given.get("kind")) and kind not in KINDS:
        raise InvalidInput(f"Unknown kind; {nearest(kind, KINDS)}")
    return Query(**given)


def span(query: Query, now: float) -> tuple[Position, Position]:
    """The first position that matches, and the one after the last."""
    since = _time("since", query.since, now) if query.since else -math.inf
    until = _time("until", query.until, now) if query.until else math.inf
    if since > until:
        raise InvalidInput("`since` is later than `until`.")
    end = (until, 0)
    return (since, 0), min(end, _position(query.before)) if query.before else end


def cursor(position: Position) -> str:
    return msgspec.msgpack.encode(position).hex()


def _position(cursor: str) -> Position:
    with contextlib.suppress(ValueError, msgspec.DecodeError):
        at, seq = msgspec.msgpack.decode(bytes.fromhex(cursor), type=Position)
        if math.isfinite(at) and 0 <= seq < 2**63:
            return at, seq
    raise InvalidInput("`before` must be the cursor that came with the last page.")


def _time(name: str, text: str, now: float) -> float:
    with contextlib.suppress(ValueError):
        return now - seconds(text)
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise InvalidInput(
            f"`{name}` must be a date such as 2026-03-01, a time such as 2026-03-01T14:30Z, or "
            "an age such as 24h."
        ) from None
    at = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    with contextlib.suppress(ValueError):
        date.fromisoformat(text)
        at += timedelta(days=name == "until").total_seconds()  # up to a day includes that day
    return at
