import re
import runpy
from pathlib import Path

import pytest
from agents.models import _openai_shared

from tests.conformance.conftest import strict_provider  # noqa: F401
from tests.conformance.world import call

EXAMPLES = Path(__file__).parents[2] / "examples"
NAMES = ["guarded_functions", "with_openai_agents", "with_pydantic_ai", "with_langchain"]


@pytest.mark.parametrize(("answer", "refunds"), [("y", ["40"]), ("n", [])])
@pytest.mark.parametrize("name", NAMES)
def test_only_a_confirmed_refund_within_the_limit_is_paid(
    strict_provider,  # noqa: F811
    monkeypatch,
    capsys,
    name,
    answer,
    refunds,
):
    strict_provider.script[:] = [
        call("lookup_order", order="77"),
        call("issue_refund", amount=900),
        call("issue_refund", amount=40),
    ]
    settings = {"OPENAI_BASE_URL": strict_provider.url, "OPENAI_API_KEY": "none", "MODEL": "m"}
    for variable, value in settings.items():
        monkeypatch.setenv(variable, value)
    monkeypatch.setattr(_openai_shared, "_use_responses_by_default", True)  # an example sets it
    answers = [answer]
    monkeypatch.setattr("builtins.input", lambda _: answers.pop())
    runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
    assert re.findall(r"Refunded (\d+)", capsys.readouterr().out) == refunds
    assert answers == []
