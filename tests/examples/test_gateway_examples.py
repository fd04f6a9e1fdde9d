import runpy
import sys
from pathlib import Path

import pytest

from tests import providers
from tests.chat import assistant, calls

provider = providers.provider
EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.mark.parametrize("name", ["chat_completions", "anthropic_messages", "openai_responses"])
def test_only_the_allowed_refund_runs(name, serve, provider, monkeypatch, capsys):
    path = EXAMPLES / f"{name}.py"
    (policy,) = (line for line in path.read_text("utf-8").splitlines() if "tools: {" in line)
    monkeypatch.setenv("TURNSEAL_URL", serve(policy)[0])
    monkeypatch.setenv("TURNSEAL_API_KEY", "test-key")
    monkeypatch.setattr(sys, "argv", [str(path), "m"])
    both = calls(("refund", {"amount": 40}), ("refund", {"amount": 900}))
    provider.script = [both, assistant("The kettle is refunded.")]
    runpy.run_path(str(path))
    waiting, *rest = capsys.readouterr().out.splitlines()
    assert "refund is waiting for approval" in waiting
    assert rest == ["Refunded 40", "The kettle is refunded."]
