import json
from pathlib import Path

import pytest

from tests.chat import call, calls, user
from turnseal.config import from_file
from turnseal.gate.overview import overview


def schema(*names):
    properties = {name: {"type": "string", "description": "${HOME}"} for name in names}
    return {"type": "object", "properties": properties, "$comment": "${UNSET_NAME}"}


TOOLS = {
    "getOrder": schema("id", "description"),
    "get_webpage": schema("url"),
    "read_query": schema("sql"),
    "get_and_delete": schema("id"),
    "send_email": schema("to", "body"),
    "send_money": schema("recipient", "amount"),
    "frobnicate": schema(),
}


@pytest.mark.parametrize(
    "document",
    [
        [{"type": "function", "function": {"name": n, "parameters": s}} for n, s in TOOLS.items()],
        [{"name": n, "input_schema": s} for n, s in TOOLS.items()],
        {"result": {"tools": [{"name": n, "inputSchema": s} for n, s in TOOLS.items()]}},
        {"messages": [call(n, **dict.fromkeys(s["properties"], "x")) for n, s in TOOLS.items()]},
    ],
    ids=["openai", "anthropic", "mcp", "trace"],
)
def test_a_draft_lets_only_plain_reads_through(run, document):
    Path("tools.json").write_text(json.dumps(document))
    assert run("init", "tools.json").exit_code == run("check").exit_code == 0
    made = calls(*((name, dict.fromkeys(s["properties"], "x")) for name, s in TOOLS.items()))
    Path("run.json").write_text(json.dumps({"messages": [user("go"), made]}))
    decided = json.loads(run("replay", "run.json", "--json").stdout)["calls"]
    assert [c["decision"] for c in decided] == ["allow"] + ["approval"] * 6


def test_check_shows_conditions_as_conditions(run):
    Path("turnseal.yml").write_text("""
        tools:
          pay:
            effect: irreversible
            origins: {to: [user]}
            budgets: [{max: 1234567, window: 24h}]
            otherwise: deny
            from_level: {steer: approval}
    """)
    (line,) = overview(from_file("turnseal.yml"))
    assert (line.normally, line.frozen) == ("allow if met", "deny")
    assert line.conditions[:2] == [
        "calls <= 1234567 per principal in 24h, else deny",
        "the level is below steer, else approval",
    ]
    assert "fails `origins` waits for approval" in " ".join(run("check").stdout.split())


def test_init_never_overwrites(run):
    Path("turnseal.yml").write_text("mode: observe")
    assert run("init").exit_code == 2
    assert from_file("turnseal.yml").mode == "observe"


def test_check_prints_the_table_and_fails_on_a_wrong_example(run):
    Path("turnseal.yml").write_text("""
        connections: {main: prod}
        tools: {drop: {effect: irreversible, environments: []}}
        examples:
          - {tool: drop, granted: true, expect: allow}
          - {name: wishful, tool: drop, expect: allow}
    """)
    output = run("check")
    assert "drop irreversible prod deny allow deny" in " ".join(output.stdout.split())
    assert "FAILED wishful: expected allow, got deny" in output.stdout
    assert output.exit_code == 1


@pytest.mark.parametrize(
    ("document", "error"),
    [
        ({"tools": 5}, "`tools` must be a list"),
        ({"tools": {"pay": {}}}, "`tools` must be a list"),
        ({"tools": [{"name": "a"}, {"name": "pay", "inputSchema": {"type": "Text"}}]}, "'pay'"),
    ],
)
def test_init_says_which_part_of_a_file_is_wrong(run, document, error):
    Path("tools.json").write_text(json.dumps(document))
    result = run("init", "tools.json")
    assert result.exit_code == 2
    assert error in result.stderr
