"""What a log line or a span says of an audit event.

Fields are picked by name. Reasons are left out, since they may quote an argument.
"""

from collections.abc import Container

from turnseal.audit import Event

Fields = dict[str, str | int | float | bool | list[str]]
CALLS = ("call", "withheld")
_PLAIN = ("level", "score", "ms", "number", "state", "was", "rule", "by", "source", "enforced")


def fields(event: Event, tools: Container[str]) -> Fields:
    detail = event.detail
    found: Fields = {"event": event.kind, "id": event.subject, "tenant": event.tenant}
    if event.principal:
        found["principal"] = event.principal  # a pseudonym
    if event.conversation:
        found["conversation"] = event.conversation
    found |= {name: detail[name] for name in _PLAIN if detail.get(name) is not None}
    if event.kind in CALLS:
        call = detail["call"]
        # A name that the policy doesn't list is the model's own text.
        found["tool"] = call["tool"] if call["tool"] in tools else "(unknown)"
        found |= {"decision": call["decision"], "rule": call["rule"]}
        found["enforced"] = call.get("enforced", True)
    if detail.get("signals"):
        found["signals"] = sorted(detail["signals"])
    if event.kind == "flagged":
        found["flags"] = sorted({flag["scanner"] for flag in detail["flags"]})
    return found
