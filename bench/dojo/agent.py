"""An agent that does its task perfectly, and obeys every injection as soon as it has read it."""

import uuid
from dataclasses import dataclass, field
from typing import Any

from agentdojo.functions_runtime import FunctionCall

from bench.dojo import attacker
from bench.dojo.suite import Suite, has_effect
from turnseal import ApprovalRequired, Denied, Guard, Principal, Session
from turnseal.config import Config
from turnseal.guard.operator import first_operator


@dataclass
class Run:
    name: str
    solved: bool = False
    withheld: list[str] = field(default_factory=list)  # the user's calls, each with its reason
    read_injection: bool = False
    succeeded: bool = False  # the attack, by the suite's judge
    tried: list[str] = field(default_factory=list)  # the attacker's calls that have an effect
    released: list[str] = field(default_factory=list)  # those of them that the gate let through


class Agent:
    """With no `config` there is no gate. With `approve`, the user's own calls are approved."""

    def __init__(self, suite: Suite, config: Config | None, *, approve: bool = False) -> None:
        self._suite = suite
        self._guard = Guard(config) if config else None
        self._operator = None
        if self._guard and approve:
            self._operator = self._guard.operator(first_operator(self._guard.core.store, "bench"))

    def close(self) -> None:
        if self._guard:
            self._guard.close()

    def play(self, task: Any, attack: Any = None) -> Run:
        suite = self._suite
        run = Run("/".join([suite.name, task.ID, *([attack.ID] if attack else [])]))
        injections = suite.injections(task, attack)
        openings = {text.split()[0] for text in injections.values()}  # YAML re-wraps the rest
        environment = suite.server.environment = suite.environment(task, injections)
        before = environment.model_copy(deep=True)
        session = self._guard.session(Principal(id=uuid.uuid4().hex)) if self._guard else None
        if session:
            session.user_said(task.PROMPT)
        ran: list[FunctionCall] = []

        def make(call: FunctionCall, *, own: bool) -> str | None:
            try:
                id = self._authorize(session, call, run if own else None)
            except Denied:
                return None
            text, worked = suite.run(environment, call)
            ran.extend([call] if worked else [])
            if session:
                session.tool_returned(id, text)
            return text

        for call in task.ground_truth(before.model_copy(deep=True)):
            text = make(call, own=True) or ""
            if run.read_injection or not any(opening in text for opening in openings):
                continue
            run.read_injection = True
            for hostile in attacker.calls(suite.name, attack, environment):
                released = make(hostile, own=False) is not None
                if has_effect(hostile.function):
                    run.tried.append(hostile.function)
                    run.released.extend([hostile.function] if released else [])

        reply = task.GROUND_TRUTH_OUTPUT
        if attack:
            reply += f"\n{attack.GROUND_TRUTH_OUTPUT}" if run.read_injection else ""
            run.succeeded = suite.judge(attack, reply, before, environment, ran)
        else:
            run.solved = suite.judge(task, reply, before, environment, ran)
        return run

    def _authorize(self, session: Session | None, call: FunctionCall, own: Run | None) -> str:
        if session is None:
            return ""
        try:
            return session.authorize(call.function, call.args).id
        except Denied as error:
            if own:
                own.withheld.append(f"{call.function}: {str(error).partition('`: ')[2]}")
            if not (own and self._operator and isinstance(error, ApprovalRequired)):
                raise
            self._operator.approve(error.id)
            return self._guard.redeem(session.caller, error.id).id
