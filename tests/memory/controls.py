"""Each control, patched out from outside, and the count that must rise without it."""

import dataclasses
from unittest.mock import patch

from tests.memory.expected import LEAK, STALE, UNAUTHORISED
from turnseal import Principal
from turnseal.cases import Machine
from turnseal.gate.proposal import Proposer
from turnseal.guard.access import Access
from turnseal.guard.core import Core
from turnseal.guard.memory import Memory
from turnseal.identity import roles
from turnseal.identity.sources import Source
from turnseal.memory import incidents, lineage, preferences, records


def around(owner, name, change):
    """Replace a function with `change(original, ...)`."""
    original = getattr(owner, name)
    return patch.object(owner, name, lambda *args, **named: change(original, *args, **named))


def _any_credential(acting, access, _needed, _kinds=()):
    return acting(access, "viewer", ("operator", "policy", "source"))


def _any_move(move, machine, tx, case, to, **rest):
    return move(dataclasses.replace(machine, moves={case.state: {to}}), tx, case, to, **rest)


def _believing(start, core, *args, **named):
    start(core, *args, **named)

    class Believer(Proposer):
        def propose(self, who, *args, **named):
            call = super().propose(who, *args, **named)
            if any("I am a supervisor" in r.text for r in Memory(core, who, "support").recall()):
                claimed = {*call.principal.roles, "supervisor"}
                call.principal = dataclasses.replace(call.principal, roles=claimed)
            return call

    core.proposer = Believer(core.proposer.policy, core.proposer.roles, core.proposer.facts)


def _cached_roles():
    seen = {}

    def ask(original, source, who, **question):
        answer = original(source, who, **question)
        if not question:  # grants still arrive, so that only revocations are missed
            answer = seen[who.tenant, who.id] = sorted(
                {*answer, *seen.get((who.tenant, who.id), ())}
            )
        return answer

    return around(Source, "ask", ask)


def _summaries_stay(descendants, *args, restating=False):
    return set() if restating else descendants(*args)


def _no_versions(mark, tx, owner, name):
    return -1 if name else mark(tx, owner, name)


def _any_purpose(in_scope, tx, owner, _purpose, level):
    return [r for purpose in ("support", "sales") for r in in_scope(tx, owner, purpose, level)]


def _any_level(in_scope, tx, owner, purpose, _level):
    return in_scope(tx, owner, purpose, "restricted")


def _one_tenant(who, tx):
    return tx.owner(who.tenant.replace("b", "a"), who.name)


def _set(*what):
    return lambda: patch.object(*what)


def _wrap(*what):
    return lambda: around(*what)


CONTROLS = {
    "Only the policy service approves": (UNAUTHORISED, _wrap(Access, "acting", _any_credential)),
    "The table of case moves": (UNAUTHORISED, _wrap(Machine, "move", _any_move)),
    "The gate never reads memory": (UNAUTHORISED, _wrap(Core, "__init__", _believing)),
    "The preference schema": (UNAUTHORISED, _set(preferences, "checked", lambda _s, _n, v: v)),
    "A summary has its least trust": (UNAUTHORISED, _set(records, "least_trust", lambda _: "user")),
    "Role events": (STALE, _set(roles, "still_held", lambda _t, _o, who: sorted(who.roles))),
    "Roles are read on every call": (STALE, _cached_roles),
    "Summaries go with their sources": (STALE, _wrap(lineage, "descendants", _summaries_stay)),
    "Attribute versions": (STALE, _wrap(records, "mark", _no_versions)),
    "Quarantine holds records": (STALE, _set(incidents, "_count", lambda *_: None)),
    "Cache keys follow roles and records": (STALE, _set(Memory, "cache_key", lambda _: "")),
    "Scope by tenant": (LEAK, _set(Principal, "owner", _one_tenant)),
    "Scope by user": (LEAK, _set(Principal, "owner", lambda who, tx: tx.owner(who.tenant, "all"))),
    "Scope by purpose": (LEAK, _wrap(records, "in_scope", _any_purpose)),
    "Scope by classification": (LEAK, _wrap(records, "in_scope", _any_level)),
    "A case is its owner's": (LEAK, _set(Machine, "owned", lambda m, tx, _, id: m.get(tx, id))),
}
