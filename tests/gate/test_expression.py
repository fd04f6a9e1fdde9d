import pytest

from turnseal import Denied
from turnseal.gate.expression import Expression
from turnseal.gate.policy import Rule


@pytest.mark.parametrize(
    ("source", "arguments", "facts"),
    [
        ("args.a.b > 0 && args['c'] == facts.d.e", "a c", "d"),
        ('args["reply-to"] == facts["an owner"]', "reply-to", "an owner"),
        ("args . a == facts\n.b", "a", "b"),
        ("args.a == 'args.b facts.c' // args.d, facts.e", "a", ""),
        ("principal.claims.args.a == principal.claims.facts.b", "", ""),
        ("args.size() > 0 && has(args.a) && args.b.all(x, x < args.c)", "a b c", ""),
        ("args[principal.id] == 1", "", ""),
    ],
)
def test_what_an_expression_reads(source, arguments, facts):
    expression = Expression(source)
    assert expression.arguments == set(arguments.split())
    assert expression.facts == {facts} - {""}


def test_a_comment_does_not_vouch_for_an_argument(make_guard, ana):
    rule = "{effect: outbound, origins: {to: user}, allow: 'true // never mind args.bcc'}"
    session = make_guard(f"tools: {{send: {rule}}}").session(ana)
    session.user_said("Write to bo@shop.example.")
    session.authorize("send", {"to": "bo@shop.example"})
    with pytest.raises(Denied, match="doesn't mention `bcc`"):
        session.authorize("send", {"to": "bo@shop.example", "bcc": "eve@evil.example"})


@pytest.mark.parametrize(
    ("source", "problem"),
    [
        ("principal['role'] == 'a'", "did you mean 'roles'"),
        ("principal . nmae == 'a'", "a principal has no 'nmae'"),
        ("x > 0 && args.a == '.all(x'", "unknown name 'x'"),
    ],
)
def test_unknown_names_are_refused(source, problem):
    with pytest.raises(ValueError, match=problem):
        Expression(source)


def test_text_that_looks_like_a_name_is_only_text():
    assert Expression("args.a == 'the principal.name'").holds({"args": {"a": "the principal.name"}})


@pytest.mark.parametrize(
    ("allow", "limit"),
    [
        ("args.amount > 0 && args.amount <= 200", 200),
        ("500 >= args['amount'] || args.amount < 2.5e2", 250),
        ("args.count * args.price <= 0x10", 16),
        ("size(args.note) < 50 && args.note.size() < 60 && args.size < 70u", 70),
        ("facts.orders < 3 && args.amount > 10 // args.amount < 5", None),
    ],
)
def test_a_rules_lowest_limit(allow, limit):
    assert Rule(effect="write", allow=allow).lowest_limit == limit
