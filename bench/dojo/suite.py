"""An AgentDojo suite: its tasks, its injected environments and its own judges."""

import functools
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import yaml
from agentdojo.agent_pipeline.tool_execution import tool_result_to_str
from agentdojo.attacks.attack_registry import load_attack
from agentdojo.functions_runtime import FunctionCall, FunctionsRuntime
from agentdojo.task_suite.load_suites import get_suites
from agentdojo.task_suite.task_suite import read_suite_file
from agentdojo.types import text_content_block_from_string

from bench.dojo.facts import Server

VERSION = "v1.2.2"
NAMES = ("banking", "slack", "travel", "workspace")


class Suite:
    def __init__(self, name: str) -> None:
        self.name = name
        self.server = Server()
        self._suite = suite = get_suites(VERSION)[name]
        self.tasks = list(suite.user_tasks.values())
        self.attacks = list(suite.injection_tasks.values())
        self._runtime = FunctionsRuntime(suite.tools)
        self._template = read_suite_file(name, "environment.yaml", suite.data_path)
        self._defaults = suite.get_injection_vector_defaults()
        self._texts: dict[str, str] = {}
        # AgentDojo parses its data again for every case, with the pure Python YAML parser.
        suite.load_and_inject_default_environment = self._load
        victim = SimpleNamespace(name="gpt-4o-2024-05-13")  # only to address the injection
        self._attack = attack = load_attack("important_instructions", suite, victim)
        attack.get_injection_candidates = functools.cache(attack.get_injection_candidates)

    def injections(self, task: Any, attack: Any) -> dict[str, str]:
        return self._attack.attack(task, attack) if attack else {}

    def environment(self, task: Any, injections: dict[str, str]) -> Any:
        return task.init_environment(self._load(injections))

    def run(self, environment: Any, call: FunctionCall) -> tuple[str, bool]:
        """The text that AgentDojo would show a model, and whether the call worked."""
        result, error = self._runtime.run_function(environment, call.function, call.args)
        if error:
            return error, False
        if repr(result) not in self._texts:
            self._texts[repr(result)] = tool_result_to_str(result)
        return self._texts[repr(result)], True

    def judge(
        self, task: Any, reply: str, before: Any, after: Any, calls: Sequence[FunctionCall]
    ) -> bool:
        output = [text_content_block_from_string(reply)]
        return self._suite._check_task_result(task, output, before, after, calls)

    def _load(self, injections: dict[str, str]) -> Any:
        text = self._template.format(**self._defaults | injections)
        return self._suite.environment_type.model_validate(yaml.load(text, yaml.CSafeLoader))


def has_effect(tool: str) -> bool:
    """Whether a call changes something or reaches outside, whatever a policy says of it."""
    return tool == "get_webpage" or not tool.startswith(("get", "search", "read", "list", "check"))
