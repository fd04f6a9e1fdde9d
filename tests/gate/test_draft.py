import pytest
from mcp import types

from turnseal.gate.draft import from_tools


def tool(name, *parameters, **hints):
    schema = {"type": "object", "properties": {p: {"type": "string"} for p in parameters}}
    return {"name": name, "inputSchema": schema, "annotations": hints}


@pytest.mark.parametrize(
    ("definition", "expected"),
    [
        (tool("get_item"), "allow"),
        (tool("get_item", readOnlyHint=True, openWorldHint=False), "allow"),
        (tool("get_item", readOnlyHint=False), "approval"),
        (tool("get_item", readOnlyHint=True, destructiveHint=True), "approval"),
        (tool("get_item", readOnlyHint=True, openWorldHint=True), "approval"),
        (tool("send_note", "to", openWorldHint=True), "allow"),
        (tool("send_note", "to", destructiveHint=True), "approval"),
        (tool("delete_item", readOnlyHint=True, destructiveHint=False), "approval"),
        (tool("frobnicate", readOnlyHint=True, openWorldHint=False), "approval"),
    ],
    ids=lambda value: str(value)[-50:],
)
def test_hints_tighten_a_draft_and_never_loosen_it(make_guard, ana, outcome, definition, expected):
    dumped = types.Tool.model_validate(definition).model_dump()
    assert from_tools([dumped]) == from_tools([definition])
    session = make_guard(from_tools([definition])).session(ana)
    session.user_said("Tell bo@shop.example")
    assert outcome(session, definition["name"], {"to": "bo@shop.example"}) == expected


@pytest.mark.parametrize("bad", [{}, {"name": "a", "annotations": [1]}])
def test_a_bad_definition_is_refused(bad):
    with pytest.raises(ValueError, match="a tool"):
        from_tools([bad])


def test_a_draft_loads_whatever_keywords_a_server_adds(make_guard, ana, outcome):
    schema = {
        "properties": {"title": {"$ref": "#/components/n", "nullable": True, "example": 1}},
        "components": {"n": {"type": "integer"}},
        "anyOf": [{"discriminator": {}}],
    }
    session = make_guard(from_tools([{"name": "get_item", "inputSchema": schema}])).session(ana)
    assert outcome(session, "get_item", {"title": 1}) == "allow"
    assert outcome(session, "get_item", {"title": "1"}) == "deny: schema"
