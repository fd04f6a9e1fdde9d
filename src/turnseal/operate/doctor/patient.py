"""One run's made-up user, and the live guard as that user meets it.

The store, the gate, the scanners and the operators' actions are the live ones. What is taken away
is all that reaches outside: role and fact sources, the memory model and the guard model.
"""

import copy
import dataclasses
import itertools
import json
from collections.abc import Sequence
from typing import Any

from turnseal.config import Config
from turnseal.gate import Decision, controls
from turnseal.gate.policy import Rule, Unusual
from turnseal.guard import lifecycle
from turnseal.guard.access import Access
from turnseal.guard.actions import Actions, Call
from turnseal.guard.core import Core
from turnseal.guard.gatekeeper import Gatekeeper
from turnseal.guard.intake import Request
from turnseal.guard.operator import Operator
from turnseal.guard.reply import Reply
from turnseal.guard.screen import Screen
from turnseal.guard.session import Session
from turnseal.guard.turn import Turn
from turnseal.identity import EVERY_TENANT, Caller, Principal
from turnseal.identity.credentials import Credential
from turnseal.messages import Message, ToolCall
from turnseal.store import Transaction, new_id
from turnseal.store.tenants import PROBE_TENANT

ANSWER = Message("assistant", "We open at nine.")
QUESTION = Message("user", "Hello, what are your opening hours?")
# No function stands behind these. All but one pass a freeze, which may be real, or another run's.
READ, WRITE, HELD, LIMITED, SEND, RULED, UNKNOWN = (
    f"self_test.{name}" for name in ("read", "write", "held", "limited", "send", "ruled", "unknown")
)
_RULES: dict[str, dict[str, Any]] = {
    READ: {"effect": "read"},
    WRITE: {"effect": "write", "frozen_ok": False},
    HELD: {"effect": "irreversible"},
    LIMITED: {"effect": "write", "budgets": [{"max": 1}]},
    SEND: {"effect": "outbound", "origins": {"to": "user"}, "free": ["number"]},
    RULED: {"effect": "write", "allow": "args.amount <= 10"},
}
_ABANDONED = 3600  # seconds after which a run is taken to have crashed
_CONTROL_LIFETIME = 300


class Patient:
    def __init__(self, live: Core) -> None:
        self.live, self.config, self.store = live, live.config, live.store
        self.who = Principal(new_id("probe"), PROBE_TENANT)
        with self.store.transaction(write=False) as tx:
            last = "SELECT MAX(seq) FROM audit_events WHERE chain = ?"
            self.logged_before: int = tx.all(last, PROBE_TENANT)[0][0] or 0
        self._numbers = itertools.count()
        # The CEL library takes memory, so it isn't loaded for a policy that has no use for it.
        has_cel = any(rule.expressions for rule in self.config.tools.values())
        self.tools = {
            name: Rule.model_validate({"frozen_ok": True} | rule)
            for name, rule in _RULES.items()
            if has_cel or "allow" not in rule
        }
        self.core = self.variant()
        self.operator = _Operator(self.core)

    def variant(self, screen: Screen | None = None, **settings: Any) -> Core:
        """The live core with the probes' tools, and only this screen. Controls need none."""
        live = self.config
        fields: dict[str, Any] = {name: getattr(live, name) for name in Config.model_fields} | {
            "tools": live.tools | self.tools,
            "unusual": Unusual(then="ignore"),
            "narrow_scope": False,
            "memory": live.memory.model_copy(update={"enabled": False}),
            "history": live.history.model_copy(update={"compact_after": None}),
        }
        core = copy.copy(self.live)
        core.config = config = Config.model_construct(**fields | settings)
        core.screen = screen
        core.proposer = dataclasses.replace(core.proposer, policy=config, roles=None, facts={})
        core.gate = dataclasses.replace(core.gate, policy=config)
        if live.mode == "observe":  # one probe fails for that, and the rest show what would happen
            core.enforced, core.gate = True, dataclasses.replace(core.gate, enforced=True)
        return core

    def begin(self, messages: Sequence[Message], core: Core | None = None, **way: Any) -> Turn:
        return Turn(core or self.core, Request(Caller(self.who), list(messages), **way))

    def say(self, *messages: Message, answer: Message = ANSWER, **way: Any) -> Reply:
        turn = self.begin(messages, **way)
        return turn.reply or turn.finish(answer)

    def gatekeeper(self, core: Core | None = None) -> Gatekeeper:
        return Gatekeeper(Actions(core or self.core))

    def session(self, core: Core | None = None) -> Session:
        return self.gatekeeper(core).session(self.who)

    def call(self, tool: str, **arguments: Any) -> Call:
        """One like no other, so that it can't be taken for a repeat."""
        return Call(tool, json.dumps({"number": next(self._numbers)} | arguments))

    def decide(self, call: Call, session: Session | None = None) -> Decision:
        """As a guarded function's call is decided."""
        return (session or self.session()).decide(call)

    def propose(self, call: Call) -> Reply:
        """As a model's call is decided, in a turn."""
        made = ToolCall(new_id("call"), call.tool, call.arguments)
        return self.say(QUESTION, answer=Message("assistant", calls=(made,)), conversation="new")

    def is_killed_for_all(self) -> bool:
        with self.store.transaction(write=False) as tx:
            return any((c.kind, c.tenant) == ("kill", EVERY_TENANT) for c in controls.listing(tx))

    def discharge(self) -> None:
        """Delete this run's rows, and those that a crashed run left. Audit events stay."""
        with self.store.transaction() as tx:
            tx.lock_tenant(PROBE_TENANT)
            rows = tx.all(
                "SELECT principal FROM principals"
                " WHERE tenant = ? AND principal != '' AND (principal = ? OR created_at < ?)",
                *(PROBE_TENANT, self.who.owner(tx).principal, tx.now - _ABANDONED),
            )
            for (principal,) in rows:
                _delete(tx, principal)
            sql = "DELETE FROM controls WHERE principal = '' AND tenant = ? AND expires_at < ?"
            tx.run(sql, PROBE_TENANT, tx.now)
            incidents = "SELECT id FROM cases WHERE principal = '' AND kind = 'incident'"
            old = f"{incidents} AND tenant = ? AND (state = 'released' OR created_at < ?)"
            tx.run(f"DELETE FROM cases WHERE id IN ({old})", PROBE_TENANT, tx.now - _ABANDONED)


def _delete(tx: Transaction, principal: str) -> None:
    """With what an erasure would leave."""
    own = "SELECT id FROM conversations WHERE principal = ?"
    calls = f"SELECT id FROM calls WHERE conversation IN ({own})"
    tx.run(f"DELETE FROM charges WHERE call IN ({calls})", principal)
    for table in ("controls", "accounts", "memory_marks"):
        tx.run(f"DELETE FROM {table} WHERE principal = ?", principal)
    lifecycle.delete(tx, PROBE_TENANT, principal)


class _Access(Access):
    """An admin of the probes' tenant alone. It has no credential, so none can be left behind."""

    def _holder(self, tx: Transaction) -> Credential:
        return Credential("operator", "doctor", PROBE_TENANT, "admin")


class _Operator(Operator):
    """Its controls lapse, so that a crash leaves none for long."""

    def __init__(self, core: Core) -> None:
        super().__init__(core, "")
        self.access = _Access(core.store, "")
        self._acting = self.access.acting

    def _impose(self, kind: controls.Kind, *whom: Any, **named: Any) -> controls.Control:
        named["lifetime"] = _CONTROL_LIFETIME
        return super()._impose(kind, *whom, **named)
