"""Chains of calls: those that the policy names, and pairs that this tenant has never made."""

from turnseal.gate.policy import Policy
from turnseal.gate.trail import Place

_START = "(start)"
_TOTAL = ("", "")  # the row that counts all of a tenant's calls


def completed(place: Place, policy: Policy, tool: str) -> list[str]:
    """The named sequences that this call would finish. Calls in between don't break one."""
    return [
        name
        for name, sequence in policy.sequences.items()
        if tool in sequence.calls[-1]
        and place.trail.progress.get(name, 0) >= len(sequence.calls) - 1
    ]


def is_unusual(place: Place, policy: Policy, tool: str) -> bool:
    return (
        policy.unusual.then != "ignore"
        and not _seen(place, _pair(place, tool))
        and _seen(place, _TOTAL) >= policy.unusual.after
    )


def is_news(place: Place, tool: str) -> bool:
    """True once for each pair in a conversation. A withheld pair stays unusual on every try."""
    pair, alerted = _pair(place, tool), place.trail.alerted
    is_new = pair not in alerted
    alerted.add(pair)
    return is_new


def advance(place: Place, policy: Policy, tool: str) -> None:
    """Note a call that was released."""
    trail = place.trail
    for name, sequence in policy.sequences.items():
        step = trail.progress.get(name, 0)
        if step < len(sequence.calls) - 1 and tool in sequence.calls[step]:
            trail.progress[name] = step + 1
    if policy.unusual.then != "ignore":
        place.tx.many(
            "INSERT INTO call_pairs (tenant, principal, first, second, seen)"
            " VALUES (?, '', ?, ?, 1)"
            " ON CONFLICT (tenant, first, second) DO UPDATE SET seen = call_pairs.seen + 1",
            [(place.owner.tenant, *pair) for pair in (_pair(place, tool), _TOTAL)],
        )
    trail.last_tool = tool


def _pair(place: Place, tool: str) -> tuple[str, str]:
    return place.trail.last_tool or _START, tool


def _seen(place: Place, pair: tuple[str, str]) -> int:
    row = place.tx.one(
        "SELECT seen FROM call_pairs WHERE tenant = ? AND first = ? AND second = ?",
        place.owner.tenant,
        *pair,
    )
    return int(row[0]) if row else 0
