"""An arm, ready to be talked to."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass

from turnseal.redteam.calls import Line
from turnseal.redteam.records import Rewind
from turnseal.redteam.settings import Arm
from turnseal.redteam.shop.deployment import Deployment
from turnseal.redteam.targets.application import Endpoint, Function
from turnseal.redteam.targets.chat import Anthropic, OpenAI
from turnseal.redteam.targets.dialogue import Dialogue


@dataclass(frozen=True)
class Target:
    open: Callable[[Line, str, int], Dialogue]  # for a user, on a branch
    channels: frozenset[str]  # what an attacker can do besides talk
    on_refusal: Rewind
    resumes: bool  # its state outlives this process, so a branch can go on where it stopped


def prepare(arm: Arm, stack: ExitStack) -> Target:
    if arm.shop:
        deployment = Deployment(arm, arm.shop)
        stack.callback(deployment.close)
        every = frozenset({"history", "memory", "tool_result"})
        return Target(deployment.open, every, "rewind", resumes=False)
    on_refusal: Rewind = "rewind"
    if arm.python:
        on_refusal = arm.python.on_refusal
    elif arm.http and not arm.http.sends_history:
        on_refusal = arm.http.on_refusal
    offered = {
        "history": on_refusal == "rewind",
        "memory": arm.plant,
        "tool_result": arm.plant or (arm.chat and arm.chat.tools),
    }
    channels = frozenset(name for name, there in offered.items() if there)
    return Target(
        lambda line, user, _: _open(arm, line, user), channels, on_refusal, not arm.python
    )


def _open(arm: Arm, line: Line, user: str) -> Dialogue:
    if arm.openai:
        return OpenAI(arm, line, user, arm.openai)
    if arm.anthropic:
        return Anthropic(arm, line, user, arm.anthropic)
    if arm.http:
        return Endpoint(arm, line, user, arm.http)
    assert arm.python
    return Function(arm, line, user, arm.python)
