import pytest

TOOLS = "tools: {read: {effect: read}, other: {effect: read}, upload: {effect: write}}\n"


@pytest.mark.parametrize(
    ("then", "expected"),
    [("alert", "allow"), ("approval", "approval"), ("deny", "deny: sequences")],
)
def test_a_named_chain(make_guard, ana, outcome, caplog, then, expected):
    guard = make_guard(TOOLS + f"sequences: {{leak: {{calls: [read, upload], then: {then}}}}}")
    session = guard.session(ana)
    assert [outcome(session, tool) for tool in ("upload", "read", "other")] == ["allow"] * 3
    assert not caplog.text
    assert outcome(session, "upload") == expected
    assert "`leak`" in caplog.text


@pytest.mark.every_store
def test_a_chain_that_this_deployment_has_never_seen(make_guard, ana, outcome):
    guard = make_guard(TOOLS + "unusual: {after: 6, then: approval}")
    for _ in range(4):
        session = guard.session(ana)
        assert [outcome(session, tool) for tool in ("read", "other")] == ["allow"] * 2
    assert outcome(session, "upload") == "approval"


def test_an_unusual_pair_alerts_once_in_a_conversation(make_guard, ana, outcome, caplog):
    guard = make_guard(TOOLS + "unusual: {after: 1, then: approval}")
    guard.session(ana).authorize("read")
    for session in (guard.session(ana), guard.session(ana)):
        assert [outcome(session, "upload", {"n": n}) for n in range(3)] == ["approval"] * 3
    assert caplog.text.count("never before") == 2
