import json

import cel
import pytest

from turnseal.gate.expression import Expression, RuleError


@pytest.fixture
def judge(make_guard, ana, outcome):
    def decide(arguments, **rule):
        guard = make_guard(json.dumps({"tools": {"pay": {"effect": "write", **rule}}}))
        return outcome(guard.session(ana), "pay", arguments)

    return decide


@pytest.mark.parametrize(
    "allow",
    [
        "args.n > 200 ? 'sup' in principal.roles : true",
        "!(args.n > 200)",
        "double(args.n) <= 200.0",
        "200 >= int(args['n'])",
        "args.n != -1 && args.n < 200",
        "100 - args.n >= -100",
        "(has(args.n) ? args.n : 0) <= 200",
        "[args.n].all(x, x <= 200)",
    ],
)
def test_no_way_of_writing_a_limit_passes_a_bad_amount(judge, allow):
    assert judge({"n": 10}, allow=allow) == "allow"
    for bad in (-900, -0.5, "-900", "10", "NaN", "-inf"):
        assert judge({"n": bad}, allow=allow) == "deny: arguments"


@pytest.mark.parametrize(
    "allow",
    [
        "args.items.all(i, i.price <= 200)",
        "args.items[0].price <= 200",
        "args.items.filter(i, has(i.price)).map(i, i.price * 2).all(p, p <= 200)",
    ],
)
def test_nested_amounts_are_held_and_their_neighbours_are_not(judge, allow):
    assert judge({"items": [{"price": 5, "offset": -3, "sku": "12"}]}, allow=allow) == "allow"
    assert judge({"items": [{"price": -5}]}, allow=allow) == "deny: arguments"


def test_two_negatives_make_no_amount(judge):
    budgets = [{"sum": "args.qty * args.price", "max": 200}]
    assert judge({"qty": -2, "price": -9.5}, budgets=budgets) == "deny: arguments"


def typed(**n):
    return {"properties": {"n": {"$ref": "#/$defs/n"}}, "$defs": {"n": {"anyOf": [n]}}}


@pytest.mark.parametrize(
    ("rule", "n", "expected"),
    [
        ({"allow": "args.n >= -50 && args.n <= 50"}, -5, "allow"),
        ({"allow": "args.n <= 50", "require": "-50.5 < args.n"}, -5, "allow"),
        ({"allow": "args.n <= 50", "schema": typed(minimum=-50)}, -5, "allow"),
        ({"allow": "double(args.n) <= 50", "schema": typed(minimum=0)}, "-5", "deny: arguments"),
        ({"allow": "double(args.n) <= 50", "schema": typed(type="string")}, "5", "allow"),
        ({"allow": "double(args.n) < 50", "schema": typed(type="string")}, "-5", "deny: arguments"),
        ({"allow": "args.n <= '200'"}, "1000", "deny: arguments"),
        ({"allow": "args.n >= '2030-01-01'"}, "2030-06-01", "allow"),
        ({"allow": "size(args.n) < 5"}, "-5", "allow"),
        ({"allow": "args.n != 0 && 1 < 2"}, -5, "allow"),
    ],
)
def test_a_policy_opts_in_plainly_or_not_at_all(judge, rule, n, expected):
    assert judge({"n": n}, **rule) == expected


@pytest.mark.parametrize(
    ("source", "a", "b", "expected"),
    [
        ("args.a * args.b", 2, 9.5, 19),
        ("args.a * 1.2", 10, 0, 12),
        ("args.a + args.b * 2 - 1", 0.1, 0.6, 0.3),
        ("args.a / 100", 20099, 0, 200.99),
        ("args.a % 2", 5.0, 0, 1),
        ("args.a - (args.b - -1) // a - b\n", 5, 1.5, 2.5),
        ("args.a + '+' + args.b", "x", "y", "x+y"),
    ],
)
def test_there_is_one_kind_of_number(source, a, b, expected):
    assert Expression(source).value({"args": {"a": a, "b": b}}) == expected


@pytest.mark.parametrize(
    ("source", "a"), [("args.a * 2", "9"), ("args.a + 1", True), ("1 / args.a", 0)]
)
def test_arithmetic_on_anything_else_fails(source, a):
    with pytest.raises(RuleError, match=r"failed: (a value of the wrong type|division by zero)$"):
        Expression(source).value({"args": {"a": a}})


@pytest.mark.parametrize(
    "source",
    [
        "timestamp('2030-01-02T00:00:00Z') - duration('24h') < timestamp('2030-01-01T01:00:00Z')",
        r"""r'\' + "a\"-" + '''b'c''' """,
        "{'a': [1, 2,] + [0x1F], 'b': 1e2}['a'][1 + 1]",
        "true ? 1 - 2 - 3 : false ? 2 : 3",
        "(1 < 2) == !false && 1 < 2 == true",
        "[1, 2].map(x, x > 1, x * -x)",
    ],
)
def test_the_rest_of_cel_is_unchanged(source):
    assert Expression(source).value({}) == cel.evaluate(source)
