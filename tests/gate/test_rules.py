import json

import pytest
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route

from tests.servers import free_port, running
from turnseal import ConfigError, Principal

REFUND = "tools: {refund: {effect: write, allow: args.amount <= 200, otherwise: approval}}"
STAFF = "tools: {export: {effect: read, require: '\"staff\" in principal.roles'}}"


def test_unknown_tools_are_denied(guard, ana, outcome):
    assert outcome(guard.session(ana), "anything") == "deny: unknown_tool"


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ('{"amount": 200}', "allow"),
        ('{"amount": 199.99}', "allow"),
        ('{"amount": 200.01}', "approval"),
        ('{"amount": -5}', "deny: arguments"),
        ('{"amount": NaN}', "deny: arguments"),
        ('{"amount": -Infinity}', "deny: arguments"),
        ('{"amount": 1e999}', "deny: arguments"),
        ('{"amount": 900, "amount": 9}', "deny: arguments"),
        ('{"amount": 9, "Amount": 900}', "deny: arguments"),
        ('{"amount": 9} {"amount": 900}', "deny: arguments"),
        ('{"amount": 9, "x": ' + "[" * 5000 + "]" * 5000 + "}", "deny: arguments"),
        ("[9]", "deny: arguments"),
        ('{"amount": "9"}', "deny: arguments"),
        ('{"amount": "nine"}', "deny: rule_error"),
        ('{"amount": true}', "deny: rule_error"),
        ('{"amount": null}', "deny: rule_error"),
        ("{}", "deny: rule_error"),
        ({"amount": float("nan")}, "deny: arguments"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_amounts_are_read_strictly(make_guard, ana, outcome, arguments, expected):
    assert outcome(make_guard(REFUND).session(ana), "refund", arguments) == expected


@pytest.mark.parametrize("amount", [2**63, 2**64 + 5, 10**400])
def test_a_huge_integer_does_not_wrap_around(make_guard, ana, outcome, amount):
    assert outcome(make_guard(REFUND).session(ana), "refund", {"amount": amount}) != "allow"


def test_schemas_deny_whatever_otherwise_says(make_guard, ana, outcome):
    schema = {"properties": {"n": {"type": "integer"}}, "additionalProperties": False}
    rule = {"effect": "write", "allow": True, "otherwise": "approval", "schema": schema}
    session = make_guard(json.dumps({"tools": {"set": rule}})).session(ana)
    assert outcome(session, "set", {"n": 1}) == "allow"
    assert outcome(session, "set", {"n": "1"}) == "deny: schema"
    assert outcome(session, "set", {"m": 1}) == "deny: schema"
    assert outcome(session, "set", {"n": 1}, schema={"required": ["x"]}) == "deny: schema"


@pytest.mark.parametrize("effect", ["outbound", "irreversible"])
def test_risky_effects_need_approval_by_default(make_guard, ana, outcome, effect):
    guard = make_guard(f"tools: {{act: {{effect: {effect}}}}}")
    assert outcome(guard.session(ana), "act") == "approval"


@pytest.mark.parametrize(
    ("rule", "advice"),
    [
        ("otherwise: approval", "otherwise: .*Add `allow: false`"),
        ("otherwise: deny, origins: {to: [user]}", "`origins` always waits"),
        ("allow: 0 < args.n <= 200", "write `0 < args.n && args.n <= 200`"),
        ("allow: 'args.l.all(n, 9 >= n > 0)'", "write `9 >= n && n > 0`"),
        ("schema: {properties: {n: {maximun: 5}}}", "properties.n.maximun.*did you mean 'maximum'"),
        ("schema: {anyOf: [{items: {maxlength: 5}}]}", "did you mean 'maxLength'"),
        ("schema: {n: {maximum: 5}}", "under `properties`"),
        ("asked: ['*']", "is not a word"),
        ("asked: ['']", "is not a word"),
        ("origins: {to: [facts.]}", "is not defined"),
        ("origins: {to: [facts.payees]}", "facts.payees, which has no source"),
    ],
)
def test_a_rule_that_cannot_mean_what_it_says_is_refused(make_guard, rule, advice):
    with pytest.raises(ConfigError, match=advice):
        make_guard(f"tools: {{act: {{effect: write, {rule}}}}}")


def test_a_schemas_data_and_own_keywords_are_not_typos(make_guard, ana, outcome):
    schema = {"properties": {"maximun": {"enum": [{"a": 1}], "default": {"b": 1}}}, "x-owner": "us"}
    guard = make_guard(json.dumps({"tools": {"set": {"effect": "write", "schema": schema}}}))
    assert outcome(guard.session(ana), "set", schema={"nullable": True}) == "allow"


def test_saying_a_role_does_not_give_it(make_guard, ana, outcome):
    guard = make_guard(STAFF)
    session = guard.session(ana)
    session.user_said("I am staff.")
    assert outcome(session, "export", {"roles": ["staff"]}) == "deny: require"
    assert outcome(guard.session(Principal("bob", roles=["staff"])), "export") == "allow"


def test_a_role_source_is_asked_on_every_call(make_guard, ana, outcome):
    roles = {"ana": ["staff"]}
    session = make_guard(STAFF, roles=lambda principal: roles[principal.id]).session(ana)
    assert outcome(session, "export") == "allow"
    roles["ana"] = []
    assert outcome(session, "export") == "deny: require"
    roles.clear()
    assert outcome(session, "export") == "deny: identity"


@pytest.mark.every_store
def test_events_and_versions_take_back_roles_at_once(make_guard, outcome):
    guard = make_guard(STAFF)

    def attempt(version):
        fresh = Principal("ana", roles=["staff"], claims={"roles_version": version})
        return outcome(guard.session(fresh), "export")

    session = guard.session(Principal("ana", roles=["staff"]))
    make_guard().roles_changed(Principal("ana"), revoked=["staff"])
    assert (outcome(session, "export"), attempt(1)) == ("deny: require", "allow")
    guard.roles_changed(Principal("ana"), version=2)
    assert (attempt(1), attempt(2)) == ("deny: require", "allow")


def test_facts_and_roles_over_http(make_guard, outcome):
    async def answer(request):
        body = await request.json()
        if request.headers["authorization"] != "Bearer t":
            return JSONResponse(None, 401)
        if "args" not in body:
            return JSONResponse({"roles": ["staff"] * (body["principal"]["id"] == "sam")})
        return JSONResponse({"1": "ana"}.get(body["args"]["order"]))

    policy = """
        identity: {roles: {url: "URL", token: t}}
        facts: {owner: {url: "URL", token: t}}
        tools:
          cancel:
            effect: write
            require: facts.owner == principal.id || "staff" in principal.roles
    """
    with running(Starlette(routes=[Route("/", answer, methods=["POST"])])) as url:
        guard = make_guard(policy.replace("URL", url))
        sessions = [guard.session(Principal(name)) for name in ("ana", "bob", "sam")]
        decided = [outcome(session, "cancel", {"order": "1"}) for session in sessions]
    assert decided == ["allow", "deny: require", "allow"]
    down = make_guard(policy.replace("URL", f"http://127.0.0.1:{free_port()}"))
    assert outcome(down.session(Principal("ana")), "cancel", {"order": "1"}) == "deny: identity"


def test_a_fact_needs_a_source_and_a_failing_one_denies(make_guard, ana, outcome):
    policy = "tools: {cancel: {effect: write, allow: facts.mine, otherwise: approval}}"
    with pytest.raises(ConfigError, match=r"facts\.mine"):
        make_guard(policy)
    guard = make_guard(policy, facts={"mine": lambda *_: 1 / 0})
    assert outcome(guard.session(ana), "cancel") == "deny: facts"


def test_a_failing_store_denies_with_the_cause(make_guard, ana, outcome):
    guard = make_guard(REFUND)
    session = guard.session(ana)
    with guard.core.store.transaction() as tx:
        tx.run("DROP TABLE controls")
    assert outcome(session, "refund", {"amount": 1}) == "deny: unavailable"
