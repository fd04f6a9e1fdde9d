"""Why a turn or a call went as it did, and what would change that."""

import json
import re
from collections.abc import Iterator, Sequence

from turnseal.audit import Event
from turnseal.guard.outlet import GUARD_MODEL
from turnseal.parsing import Json

_REMEDIES = {
    "unknown_tool": "Add `{tool}` under `tools`. `turnseal init` drafts a rule.",
    "kill_switch": "An admin lifts it: see `turnseal controls`, then `turnseal lift ID`.",
    "freeze": "Lift it with `turnseal lift ID`, or set `tools.{tool}.frozen_ok`.",
    "environments": "Run `turnseal grant {tool}`, or change `tools.{tool}.environments`.",
    "scope": "A scope never widens. Start a new session with a wider one.",
    "arguments": "Send strict JSON. A limited amount may be negative only if the rule bounds it.",
    "schema": "Fix the call, or the schema in `tools.{tool}.schema` or the request's `tools`.",
    "rule_error": "Fix the expression in `tools.{tool}`, or give the tool a `schema`.",
    "effect": "Say when it needs no approval, in `tools.{tool}.allow` or `tools.{tool}.origins`.",
    "free": "List the argument in `tools.{tool}.origins` or `tools.{tool}.free`.",
    "sensitive": "Change `sensitive` on the tool that read the data.",
    "sequences": "Change `sequences`, or `unusual`.",
    "identity": "Repair the source in `identity.roles`.",
    "facts": "Repair the source in `facts`.",
    "roles": "The user has to ask again, with the roles they have now.",
    "idempotency": "Use a new idempotency key for a new call.",
    "approvals": "Decide the pending approvals: see `turnseal approvals`.",
    "forged_history": "Send replies back unchanged, or set `history.unknown_turns`.",
    "history_expired": "Start a new conversation, or raise `history.retention`.",
    "caller": "Use an application key for this.",
}
_WORDINGS = {
    "failed": ("The turn failed: {reason}",),
    "alert": ("Alert: {reason}",),
    "charge": ("The call's charge was {state}",),
    "scope": ("The task's scope became {scope}",),
    "approval": ("The approval went from {was} to {state}", "The approval is {state}"),
    "case": ("The case went from {was} to {state}", "A case was opened as a {state}"),
    "incident": ("The quarantine went from {was} to {state}", "A quarantine is {state}"),
    "memory": (
        "Memory got a new {wrote} from the {origin}, written",
        "A {type} in memory has {state}",
        "A memory was {state}",
        "The rule `{refused}` refused a write to memory",
    ),
    "snapshot": ("{read_by} read the records in quarantine",),
    "freeze": ("A freeze was {state}",),
    "kill": ("The kill switch was {state}",),
    "grant": ("A grant of {tool} was {state}", "A grant was {state}"),
    "account": ("An account score of {cleared} was cleared",),
    "roles": ("The user lost the roles {revoked}", "The user's roles changed"),
    "credential": (
        "The {for} credential {credential} was made",
        "The credential {revoked} was revoked",
    ),
    "keys": ("The keys were {state}",),
    "access": ("{by} ran `{action}`", "{by} was refused: {refused}", "{by} signed {signed}"),
    "read": ("{by} read the {what}",),
    "review": ("The review was marked {state}",),
    "search": ("{by} exported the audit log as {format}", "{by} searched the audit log"),
    "export": ("The user's data was exported",),
    "erasure": ("A user was erased",),
    "retention": ("Retention deleted {deleted} events",),
    "erased": ("An event of the kind {was}, whose user has been erased",),
}


def explain(events: Sequence[Event]) -> list[str]:
    return [line for event in events for line in _lines(event)]


def summary(event: Event) -> str:
    return " ".join(next(_lines(event)).splitlines())


def _lines(event: Event) -> Iterator[str]:
    detail = event.detail
    if event.kind in ("turn", "flagged") and "flags" in detail:
        yield from _turn(detail)
    elif event.kind in ("call", "withheld") and "call" in detail:
        yield from _call(detail["call"])
        if detail.get("arguments"):
            yield f"  Arguments: {_spelt(detail['arguments'])}"
        for turn, signals in (risk := detail.get("risk") or {}).get("causes", ()):
            yield f"  The score was {risk.get('score', 0)}. From {turn}: {_listed(signals)}."
    elif event.kind == "refused" and "rule" in detail:
        yield f"Refused by `{detail['rule']}`: {detail['reason']}"
        yield _remedy(detail["rule"], "")
    elif event.kind == "received":
        yield f"Received in {event.conversation}, tenant {event.tenant}."
    else:
        yield _sentence(event)


def _sentence(event: Event) -> str:
    """The first wording that the event has every field for, and then its other fields."""
    facts = {name: value for name, value in event.detail.items() if value not in (None, "", [], {})}
    facts.pop("conversation", None)
    if "ids" in facts:
        facts["records"] = len(facts.pop("ids"))
    if created := facts.pop("created", None):
        facts |= {"credential": created["name"], "for": created["kind"]}
        facts |= {"rights": created["rights"]} if "rights" in created else {}
    if isinstance(state := facts.get("state"), str):
        facts["state"] = "put on" if state == "on" else state.replace("_", " ")
    words = {name: _spelt(value) for name, value in facts.items()}
    wording, used = next(
        (wording, fields)
        for wording in (*_WORDINGS.get(event.kind, ()), event.kind.capitalize().replace("_", " "))
        if (fields := set(re.findall(r"{(\w+)}", wording))) <= words.keys()
    )
    by = f" by {words['by']}" if "by" in words.keys() - used else ""
    rest = (f"{name} {word}" for name, word in words.items() if name not in {"by", *used})
    more = ", ".join(rest)
    return f"{wording.format_map(words).rstrip('.')}{by}{f' ({more})' if more else ''}."


def _spelt(value: object) -> str:
    if isinstance(value, list) and all(isinstance(item, str) for item in value):
        return ", ".join(value)
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _turn(detail: Json) -> Iterator[str]:
    would = "" if detail["enforced"] else "would have been "
    for flag in detail["flags"]:
        name = flag["scanner"]
        what, done = ("A passage", "removed") if name == "planted" else ("The message", "blocked")
        yield f"{what} {would or 'was '}{done}: {name} scored {flag['score']} ({flag['role']})."
        yield f"  To change that: {_scanner_remedy(name, flag['role'])}"
    for problem in detail["problems"]:
        yield f"The history {would}refused: {problem}."
        yield _remedy("forged_history", "")
    signals = _listed(detail["signals"])
    yield (
        f"The level {would or 'was '}{detail['level']}. This turn's signals: {signals or 'none'}. "
        f"The score after it: {detail['score']}."
    )
    if detail["level"] != "normal":
        yield f"  To change that: raise `trajectory.{detail['level']}`, or lower its `weights`."
    for call in detail["calls"]:
        yield from _call(call)


def _listed(signals: Json) -> str:
    return ", ".join(f"{name} {value:.2f}" for name, value in signals.items())


def _call(call: Json) -> Iterator[str]:
    outcome = {"allow": "allowed", "approval": "held for approval", "deny": "denied"}
    was = "was" if call.get("enforced", True) or call["decision"] == "allow" else "would have been"
    yield (
        f"{call['tool']} {was} {outcome[call['decision']]} by the rule `{call['rule']}`: "
        f"{call['reason']} ({call['id']})."
    )
    if call["decision"] != "allow":
        yield _remedy(call["rule"], call["tool"])


def _remedy(rule: str, tool: str) -> str:
    remedy = _REMEDIES.get(rule, "Edit `tools.{tool}.{rule}` in the config.")
    return f"  To change that: {remedy.format(tool=tool, rule=rule)}"


def _scanner_remedy(name: str, role: str) -> str:
    if name == "planted":
        return "raise `scanning.planted`."
    if name.startswith(GUARD_MODEL):
        return "change `trajectory.guard_model`."
    side = "output_scanners" if role == "assistant" else "input_scanners"
    window = " Or lower `conversation.window`." * name.endswith("[window]")
    return f"raise its `threshold`, or leave it out, in `{side}`.{window}"
