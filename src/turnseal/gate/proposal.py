"""A call with its arguments parsed and its facts fetched, before any lock is taken."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace

import msgspec

from turnseal import limits
from turnseal.errors import Unavailable
from turnseal.gate import arguments
from turnseal.gate.policy import Policy, Rule
from turnseal.identity import Principal
from turnseal.identity.sources import Source
from turnseal.parsing import Json


@dataclass(slots=True)
class Proposal:
    principal: Principal
    tool: str
    rule: Rule | None
    connection: str | None = None
    environment: str | None = None
    given: Json = field(default_factory=dict)
    args: Json = field(default_factory=dict)  # with the tool's defaults filled in
    facts: Json = field(default_factory=dict)
    fault: tuple[str, str] | None = None


class _Fault(Exception):
    """The rule and the reason for denying a call that can't be judged."""


@dataclass(frozen=True)
class Proposer:
    policy: Policy
    roles: Source | None
    facts: Mapping[str, Source]

    def propose(
        self,
        principal: Principal,
        tool: str,
        text: str,
        *,
        schema: Json | None = None,
        connection: str | None = None,
        defaults: str = "",
    ) -> Proposal:
        rule = self.policy.tools.get(tool)
        if rule is None:
            # The model chose this name, and it goes into replies and logs.
            return Proposal(principal, re.sub(r"[^\w.-]", "_", tool[: limits.NAME_CHARS]), None)
        connection = connection or rule.connection
        environment = self.policy.connections.get(connection or "")
        proposal = Proposal(principal, tool, rule, connection, environment)
        try:
            proposal.given = _parse(text)
            proposal.args = _parse(defaults) | proposal.given if defaults else proposal.given
            _check(proposal.args, rule.json_schema, schema)
            proposal.principal = self._with_roles(principal)
            proposal.facts = {name: self._fact(name, proposal) for name in sorted(rule.facts)}
        except _Fault as fault:
            proposal.fault = fault.args[0], fault.args[1]
        return proposal

    def given(self, *, roles: bool = False, facts: Json | None = None) -> "Proposer":
        """One that takes the principal's roles as they stand, and these facts, without asking."""
        fixed = {name: Source(python=lambda *_, v=v: v) for name, v in (facts or {}).items()}
        return Proposer(self.policy, None if roles else self.roles, {**self.facts, **fixed})

    def current(self, principal: Principal) -> Principal:
        """With the roles that the role source gives now."""
        try:
            return self._with_roles(principal)
        except _Fault as fault:
            raise Unavailable(f"{fault.args[1].capitalize()}.") from fault

    def _with_roles(self, principal: Principal) -> Principal:
        if self.roles is None or not principal.named:
            return principal
        try:
            answer = self.roles.ask(principal)
            roles: Collection[str] = msgspec.convert(
                answer.get("roles") if isinstance(answer, dict) else answer, list[str]
            )
        except Exception as error:  # whatever the application's source raises, the call is denied
            raise _Fault("identity", f"the role source failed: {error!r}") from error
        return replace(principal, roles=roles, as_of=float("inf"))

    def _fact(self, name: str, call: Proposal) -> object:
        if name not in self.facts:
            raise _Fault("facts", f"the fact `{name}` has no source")
        try:
            return self.facts[name].ask(call.principal, tool=call.tool, args=call.args)
        except Exception as error:
            raise _Fault("facts", f"the source of `{name}` failed: {error!r}") from error


def _parse(text: str) -> Json:
    try:
        return arguments.parse(text)
    except ValueError as error:
        raise _Fault("arguments", f"the arguments were refused: {error}") from None


def _check(args: Json, *schemas: Json | None) -> None:
    try:
        for schema in filter(None, schemas):
            arguments.check(args, schema)
    except ValueError as error:
        raise _Fault("schema", str(error)) from None
