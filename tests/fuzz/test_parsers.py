"""Whatever they are given, parsers raise only the error that their callers expect."""

import contextlib
import gzip
import io
import json
from fractions import Fraction
from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from tests.chat import Model, assistant, call, result, user
from tests.fuzz.inputs import fuzz, json_values, made_of, mutated, spliced
from turnseal import Principal, config, parsing
from turnseal.cli import rows
from turnseal.errors import ConfigError, ForgedHistory, InvalidInput, TooLarge
from turnseal.gate import amounts, arguments, results, schemas, values
from turnseal.gate.expression import Expression, RuleError
from turnseal.guard.importing import import_notes
from turnseal.guard.recorded import Rehearsal
from turnseal.messages import Message, documents

JSON = [
    *'{}[],:"\\ \n-.',
    '"a"',
    '"A"',
    "1",
    "e999",
    "9" * 5000,
    "NaN",
    "null",
    "\\ud800",
    "\ufeff",
]
YAML = [
    *"\n\t :-?[]{},#|>'\"%!\0",
    "&a ",
    "*a",
    "<<: ",
    "${X}",
    "${X:1}",
    "---\n",
    "2024-13-45",
    "",
]
YAML += ["0x", "1:2", "=", ".inf", "0b_", "? [a]\n: ", "\\U99999999", "\x85", "9" * 5000]
BYTES = [b"", b"\n", b"\r", b"\0", b"\xff", b"\xef\xbb\xbf", b'"', b",", b"{", b"]", b"\\ud800"]
SCHEMA = {
    "type": "object",
    "properties": {
        "amount": {"anyOf": [{"$ref": "#/$defs/money"}, {"type": ["string", "null"]}]},
        "to": {"type": "array", "items": {"type": "string", "pattern": "@"}},
    },
    "$defs": {"money": {"type": "number", "minimum": -5}},
}
POLICY = {
    "tools": {
        "lookup": {"effect": "read", "frozen_ok": True},
        "send": {
            "effect": "outbound",
            "schema": SCHEMA,
            "allow": "args.amount * 2 <= 200",
            "otherwise": "approval",
            "origins": {"to": ["user", "lookup.email"]},
            "free": ["body", "amount"],
            "budgets": [{"sum": "args.amount", "max": 500, "per": "principal", "window": "24h"}],
        },
    },
}
CONFIG = POLICY | {
    "store": "sqlite:///a.db",
    "history": {"documents": ["context"], "retention": "30d"},
    "server": {"rates": [{"max": 5, "per": "user"}], "trusted_proxies": ["10.0.0.0/8"]},
    "input_scanners": [{"type": "PromptInjection", "params": {"model": "m"}}],
    "memory": {"enabled": True},
}
ARGUMENTS = {"amount": 40, "to": ["bo@shop.example"], "body": "See shop.example/a"}
ROW = {
    "id": "r",
    "principal": {"id": "ana", "tenant": "shop", "roles": ["staff"], "claims": {"a": 1}},
    "messages": [
        *(user("Pay 40"), call("lookup"), result('{"email": "bo@shop.example"}')),
        call("send", **ARGUMENTS),
        {"role": "assistant", "function_call": {"name": "lookup"}, "tool_calls": []},
        {"role": "function", "content": {"a": 1}},
    ],
}


@fuzz(200)
@given(made_of(*JSON))
def test_strict_json_agrees_with_the_other_readers_or_refuses(text):
    with contextlib.suppress(InvalidInput):
        parsing.load_json(text.encode())
    try:
        value = parsing.load_strict_json(text)
    except ValueError:
        return
    assert value == json.loads(text) == parsing.load_json(text)


@fuzz(150)
@given(json_values | st.lists(made_of(*'\\",[{')))
def test_values_are_counted_outside_strings_only(monkeypatch, value):
    def count(item):
        inner = [*item.values()] if isinstance(item, dict) else item
        return 1 + (sum(map(count, inner)) or 1 if isinstance(inner, list) else 0)

    data = json.dumps(value).encode()
    monkeypatch.setattr(parsing, "_BLOCK", 3)
    parsing.check_values(data, count(value))
    if count(value) > 1:
        with pytest.raises(TooLarge):
            parsing.check_values(data, count(value) - 1)


def test_the_sample_config_is_valid():
    assert config.from_dict(CONFIG).tools.keys() == {"lookup", "send"}


@fuzz(200)
@given(spliced(yaml.safe_dump(CONFIG), YAML) | mutated(CONFIG).map(json.dumps) | made_of(*YAML))
def test_any_config_loads_or_names_its_file(text):
    Path("turnseal.yml").write_text(text, "utf-8")
    try:
        config.from_file("turnseal.yml")
    except ConfigError as error:
        assert "turnseal.yml" in str(error)


@pytest.fixture
def sealed(guard, ana):
    return guard.chat(ana, [user("Hi")], Model("Hello."), seal="").seal


@fuzz(100)
@given(data=st.data())
def test_only_the_seal_that_was_issued_opens(guard, ana, sealed, data):
    pieces = ["", ".", "0", "-1", "A", " ", "\0", "é", "\ud800", "9" * 5000]
    places = st.tuples(st.integers(0, 150), st.integers(0, 2), st.sampled_from(pieces))
    start, length, piece = data.draw(places)
    seal = sealed[:start] + piece + sealed[start + length :]
    with contextlib.nullcontext() if seal == sealed else pytest.raises(ForgedHistory):
        guard.chat(ana, [user("Hi"), assistant("Hello."), user("More")], Model(), seal=seal)


CEL = [*"()[]{}.,:?!-+*/%<'\"`\n ", "args.a", "args", "1", "2.5", "1u", "0x1", "r'\\'", "//", "&&"]
CEL += [".all(x, x < 1)", ".map(x, x)", "size(", " in ", "==", "true", "null", "b''", "'''", "é"]


@fuzz(250)
@given(
    made_of(*CEL, most=8) | spliced("args.a.all(x, x.n * 2 <= 5) ? [1][0] : -args['b']", CEL),
    json_values,
)
def test_any_rule_is_refused_or_gives_a_value_or_a_rule_error(source, value):
    try:
        rule = Expression(source)
    except ValueError:
        return
    for amount in amounts.limited([rule.tree], [rule.tree], {}):
        amount.fault({"a": value})
    with contextlib.suppress(RuleError):
        rule.value({"args": {"a": value}, "principal": {}, "facts": {}})


def _joined(inner):
    parts = st.tuples(inner, st.sampled_from("+-*"), inner).map(" ".join)
    return parts | parts.map("({})".format) | inner.map("-({})".format)


@fuzz(100)
@given(st.recursive(st.sampled_from(["1", "7", "0.5", "2.25"]), _joined, max_leaves=6))
def test_arithmetic_is_read_as_python_reads_it(source):
    assert Fraction(Expression(source).value({})) == Fraction(eval(source))


WORDS = [*" \n.,@/:-()[]<>|=\"'$?#\\", "https://", "www.", "a", "B", "com", "1", "000", "。", "中"]
WORDS += ["\uff41", "İ", "٣", "²", "May", "mailto:"]


@fuzz(300)
@given(made_of(*WORDS), made_of(*WORDS, most=5) | st.integers() | st.floats(-1e300, 1e300))
def test_a_text_that_mentions_a_value_is_indexed_under_its_words(text, value):
    for piece in values.split(value):
        for said in (text, f"{text} {piece} {text}"):
            if values.Text(said).mentions(piece):
                assert values.words(values.key(piece)) <= values.words(said)


@fuzz(200)
@given(made_of(*YAML, *JSON, "Order(a=", ")", "1j", "b''", "-", "**", "...", "None", "1e999"))
def test_any_tool_result_gives_plain_values_or_none(text):
    data = results.parse(text)
    for path in [(), ("a",), ("*", "*"), ("a=1", "a")]:
        for value in results.field(data, path):
            assert isinstance(values.key(value), str)


@fuzz(100)
@given(st.from_regex(r"[a-z]{1,5}@[a-z]{1,5}\.com", fullmatch=True), st.text())
def test_a_field_is_read_alike_in_every_notation(email, other):
    data = {"note": other, "people": [{"email": email}]}
    for write in (json.dumps, repr, yaml.safe_dump):
        assert list(results.field(results.parse(write(data)), ("people", "email"))) == [email]


@fuzz(200)
@given(mutated(SCHEMA), mutated(ARGUMENTS))
def test_any_schema_from_a_request_checks_or_is_refused(schema, given_arguments):
    try:
        arguments.validator(schema)
    except ValueError:
        return
    with contextlib.suppress(ValueError):
        arguments.check(given_arguments, schema)
    tree = Expression("args.amount < 1 && args.to.all(x, x < 1)").tree
    for amount in amounts.limited([tree], [], schemas.bare(schema)):
        amount.fault(given_arguments)


TAGS = ["<context>", "</context>", "</CONTEXT >", f"</{documents.TAG}>", "<", "\n", " ", "x"]


@fuzz(150)
@given(made_of(*TAGS, documents.document("x")), st.booleans())
def test_no_document_can_close_its_own_delimiter(text, marked):
    inside = f"{text}PLANTED{text}"
    wrapped = documents.document(inside) if marked else f"<context>{inside}</context>"
    message = Message("user", f"Before {wrapped} after")
    assert documents.own_words(message, ["context"]).split() == ["Before", "after"]
    assert "PLANTED" not in documents.request_in(message, ["context"])


@pytest.fixture(scope="module")
def rehearsal():
    return Rehearsal(config.from_dict(POLICY))


def _lines(*items):
    return "".join(f"{json.dumps(item)}\n" for item in items).encode()


@fuzz(200)
@given(
    st.tuples(mutated(ROW).map(_lines) | spliced(_lines(ROW, ROW), BYTES), st.just("a.jsonl"))
    | st.tuples(spliced(gzip.compress(_lines(ROW), mtime=0), BYTES), st.just("a.gz"))
)
def test_any_recorded_file_is_replayed_or_reported(rehearsal, file):
    content, name = file
    try:
        read = list(rows.read(io.BytesIO(content), name))
    except InvalidInput as error:
        assert name in str(error)
        return
    for row in read:
        if isinstance(row, rows.Row):
            decisions = rehearsal.replay(row.principal, row.messages)
            assert len(decisions) == sum(len(message.calls) for message in row.messages)


@fuzz(150)
@given(mutated(ARGUMENTS))
def test_no_arguments_get_an_unvouched_recipient_or_a_large_amount_allowed(rehearsal, given_args):
    row = rows.decode(1, {"messages": [*ROW["messages"][:3], call("send", **given_args)]})
    if rehearsal.replay(Principal("ana"), row.messages)[-1].released:
        assert 0 <= abs(given_args["amount"]) <= 100
        assert set(given_args.get("to", ())) <= {"bo@shop.example"}


NOTE = {"who": {"id": "ana"}, "text": "Likes tea", "id": 1}
NOTES = {
    "jsonl": mutated([NOTE, NOTE]).map(lambda notes: _lines(*notes)) | spliced(_lines(NOTE), BYTES),
    "mem0": mutated({"results": [NOTE]}).map(_lines),
    "csv": spliced(b'who.id,text,id\r\nana,"Likes\ntea",1\r\n', BYTES),
}


@pytest.mark.parametrize("format", NOTES)
@fuzz(60)
@given(data=st.data())
def test_any_file_of_notes_is_imported_or_reported(guard, format, data):
    file, mapping = io.BytesIO(data.draw(NOTES[format])), {"user": "who.id", "text": "text"}
    try:
        done = import_notes(guard.core, file, "f", format, mapping | {"id": "id"}, "t", None, False)
    except InvalidInput as error:
        assert str(error).startswith("f")
    else:
        assert all(row.place and row.detail for row in done)
