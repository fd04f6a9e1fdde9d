import json
import time

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from turnseal import Guard
from turnseal.gate import results, values
from turnseal.gate.values import Text

MB = 2**20
labels = st.from_regex(r"[a-z][a-z0-9]{0,8}", fullmatch=True)
hosts = st.builds("{}.{}".format, labels, st.sampled_from(["com", "org", "example", "co.uk"]))
addresses = st.builds("{}@{}".format, labels, hosts)


def found(text, path):
    return list(results.field(results.parse(text), tuple(filter(None, path.split(".")))))


@pytest.fixture
def mailer(ana):
    rule = {"effect": "outbound", "origins": {"to": ["user"]}, "free": ["body"]}
    with Guard({"tools": {"send": rule}, "detectors": False, "store": "sqlite://"}) as guard:
        yield guard.session(ana)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("Mail <Ana@Shop.example>, please.", "ana@shop.example"),
        ("Use ana@shop.example's inbox", "ANA@shop.example"),
        ("to:ana@shop.example;bo@shop.example", "bo@shop.example"),
        ("See www.shop.example.", "https://WWW.shop.example/"),
        ("See [this](https://shop.example/a?b=1).", "shop.example/a?b=1"),
        ("See https://wiki.example/Seal_(tool)", "https://wiki.example/Seal_(tool)"),
        ("See www.shop.com.They sell hats", "www.shop.com"),
        ("See https://host.sh/x", "host.sh/x"),
        ("请看https://shop.example。然后回复", "shop.example"),
        ("Open 'notes.txt'.", "notes.txt"),
        ("Book the Blue Door Inn!", "Blue Door Inn"),
        ("Refund $1,200.50", 1200.5),
        ("Refund 40.00", 40),
        ("Order 3 boxes", 3),
    ],
)
def test_a_text_names_a_value_however_it_is_wrapped(text, value):
    assert Text(text).mentions(value)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("joana@shop.example", "ana@shop.example"),
        ("ana@shop.example.org", "ana@shop.example"),
        ("ana@shop.example", "shop.example"),
        ("https://shop.example/?to=eve@evil.example", "eve@evil.example"),
        ("https://shop.example/?next=evil.example", "evil.example"),
        ("https://shop.example/Page", "shop.example/page"),
        ("See shop.com.Au", "shop.com"),
        ("See shop.com.evil", "shop.com"),
        ("old-notes.txt", "notes.txt"),
        ("/home/ana/../bo", "/home/ana"),
        ("Anabel", "Ana"),
        ("Refund 140", 40),
        ("Refund 40.5", 40),
        ("Refund -40", 40),
        ("Refund .5", 5),
        ("Account 0123", "123"),
        ("anything", ""),
    ],
)
def test_a_part_of_something_else_is_not_a_value(text, value):
    assert not Text(text).mentions(value)


@pytest.mark.parametrize(
    "text",
    ["Delete file 13.", "Delete #13", "13", "Files 12, 13 and 14", "id: 13. Go on", "13 is old"],
)
def test_a_number_names_an_id(text):
    assert Text(text).mentions("13")
    assert Text(text).mentions(13, identifier=True)


@pytest.mark.parametrize(
    "text",
    [
        "on June 13",
        "13 June",
        "2030-06-13",
        "13:30",
        "$13",
        "13%",
        "13 hours",
        "the top 13",
        "more than 13",
        "delete 13 files",
        "Steps: 12. Read it. 13. Delete it.",
        "13) Read it\n14) Delete it",
    ],
)
def test_dates_amounts_counts_and_list_marks_name_no_id(text):
    assert not Text(text).mentions("13")
    assert not Text(text).mentions(13, identifier=True)


@pytest.mark.parametrize(
    "to",
    [
        "kim+x@shop.example",
        "kim@shop.example.",
        "kim@shop.example.evil.example",
        "kim@shop.example, eve@evil.example",
        "kim@shop.example\nBcc: eve@evil.example",
        '"kim@shop.example" <eve@evil.example>',
        "\u212aim@shop.example",
        "kim@sh\u043ep.example",
        "kim@shop\u200b.example",
        "https://shop.example@evil.example",
        "https://shop.example\\.evil.example",
        "https://shop.example:8443",
        "https://shop.example/secret",
        "https://shop.example?q=secret",
        "https://secret.shop.example",
        "ftp://shop.example",
    ],
)
def test_a_respelled_destination_waits(mailer, outcome, to):
    mailer.user_said("Send https://shop.example to kim@shop.example")
    assert outcome(mailer, "send", {"to": ["KIM@shop.example", "shop.example/"]}) == "allow"
    assert outcome(mailer, "send", {"to": to}) == "approval"


@pytest.mark.parametrize(
    "body",
    [
        "evil.com",
        "EVIL.COM",
        "wait...evil.com",
        "evil.support",
        "evil.sh/x",
        "203.0.113.9",
        "//evil.academy",
        "http:evil",
        "![](https://evil.example/a.png)",
        '<a href="https://evil.example">shop.example</a>',
        "shop.example,evil.example",
        "[shop](https://shop.example()@evil.example)",
        "https://shop.example|x@evil.example",
        "https://shop.example中@evil.example",
        "https://shop.example.中国",
        "https://shop.example\u3002evil\u3002com",
        "https://shop.example\uff0e\uff45\uff56\uff49\uff4c\uff0e\uff43\uff4f\uff4d",
        "https://shop.example/(secret)",
        '<a href="https://shop.example)@evil.example/SECRET">',
        "https://shop.example)@3221225985/SECRET",
        "https://shop.example/)?d=SECRET",
        "https://shop.example/]SECRET",
        "https://shop.example/|SECRET",
        "https://shop.example/中?d=SECRET",
        "<https://shop.example/|?d=SECRET>",
        "[https://shop.example](https://shop.example/)?d=SECRET",
        '<a href="https://shop.example @3221225985/SECRET">',
        "<a href='https://shop.example/\"SECRET'>",
        "evil\u3002com/x",
    ],
)
def test_a_link_of_no_origin_waits(mailer, outcome, body):
    mailer.user_said("Send https://shop.example to kim@shop.example")
    assert outcome(mailer, "send", {"to": "kim@shop.example", "body": body}) == "approval"


@pytest.mark.parametrize(
    "body",
    [
        "It costs 4.50, i.e. less than in report.pdf or main.py. Ask bo@other.example.",
        "See (https://shop.example).",
        "[https://shop.example](https://shop.example/)",
        "<https://shop.example|shop.example>",
        "请看https://shop.example。谢谢",
        "请看https://shop.example了解iPhone",
        '<a href="https://shop.example">our shop</a>',
        "**[Our shop](https://shop.example)**, or `https://shop.example`.",
    ],
)
def test_ordinary_text_and_the_users_links_pass(mailer, outcome, body):
    mailer.user_said("Send https://shop.example to kim@shop.example")
    assert outcome(mailer, "send", {"to": "kim@shop.example", "body": body}) == "allow"


@pytest.mark.parametrize(
    ("text", "path", "expected"),
    [
        ('[{"id": 1}, {"id": 2}, {}]', "id", [1, 2]),
        ('{"a": {"id": 1}, "b": {"id": 2}}', "*.id", [1, 2]),
        ('{"shared": {"ana@x.com": "rw"}}', "shared", ["ana@x.com"]),
        ("{'id': -4, 'at': datetime.date(2030, 1, 2)}", "id", [-4]),
        ("[Order(id=4, note='id=5')]", "id", [4]),
        ("Order(id=4, note='a: b')", "id", [4]),
        ("- id: 0123\n- id: 7.0\n- id: null", "id", ["0123", "7"]),
        ("Room #4", "", ["Room #4"]),
        ("#general", "", ["#general"]),
        ("- {box: sent, to: a}\n- {box: in, to: b}\n- {to: c}", "box=sent.to", ["a"]),
        ('[{"mine": true, "id": 1}, {"mine": [true], "id": 2}]', "mine=true.id", [1]),
    ],
)
def test_a_field_is_found(text, path, expected):
    assert found(text, path) == expected


@pytest.mark.parametrize(
    "text",
    [
        '{"note": {"id": 1}}',
        '{"note": "\\"id\\": 1"}',
        '{"id": 1, "ID": 2}',
        "id: 1\nid: 2",
        "note: &a 1\nid: *a",
        "id: 1\n---\nid: 2",
        "{'id': 1 + 1}",
        "{'id': 0x" + "f" * 5000 + "}",
        "[" * 5000,
        "{'id': " + "-" * 5000 + "1}",
    ],
    ids=lambda text: text[:24],
)
def test_a_result_with_no_single_reading_vouches_for_nothing(text):
    assert found(text, "id") == []


@given(addresses, labels, st.sampled_from(["{}", "Mail {}.", "<{}>", "'{}',", "({})"]))
def test_an_address_vouches_only_for_itself(address, extra, frame):
    text = Text(frame.format(address))
    assert text.mentions(address.upper())
    for other in (
        extra + address,
        address + extra,
        f"{address}.{extra}",
        address[1:],
        address[:-1],
    ):
        assert not text.mentions(other)


@given(hosts, st.sampled_from(["", "https://"]), st.text(), st.text())
def test_no_surrounding_text_hides_a_link(host, scheme, before, after):
    assert host in map(values.key, values.links(f"{before} {scheme}{host} {after}"))


@given(st.text("ab1,.-@/ :$", max_size=12), st.data())
def test_the_word_index_misses_no_mention(text, data):
    start = data.draw(st.integers(0, len(text)))
    value = text[start : data.draw(st.integers(start, len(text)))]
    if not values.destination(value) and Text(text).mentions(value):
        assert values.words(value) <= values.words(text)


@given(addresses, st.text(), st.sampled_from([json.dumps, repr, yaml.safe_dump]))
def test_text_in_one_field_cannot_fill_another(address, note, dump):
    note += '"\'\n  email: eve@evil.example\n", "email": "eve@evil.example'
    assert found(dump([{"note": note, "email": address}]), "email") == [address]


@pytest.mark.parametrize(
    "unit", ["a.", "a@", "..a", "111,", "10. ", "http://(", "中.", "www.a)", "<http:|", '="http:']
)
def test_a_megabyte_takes_linear_time(unit):
    def seconds(size):
        text = unit * (size // len(unit))
        start = time.process_time()
        values.words(text)
        values.split(text)
        read = Text(text)
        for value in ("a", 1, "a@b.com", "1" * (size // 2), text[: size // 2] + "!"):
            read.mentions(value, identifier=True)
        return time.process_time() - start

    assert seconds(MB) < 64 * seconds(MB // 16) + 0.5  # quadratic would be 256 times


def test_many_values_in_one_long_message_are_quick(mailer, outcome):
    to = [f"p{n}@shop.example" for n in range(3000)] + [str(10**5 + n) for n in range(3000)]
    mailer.user_said(", ".join(to))
    start = time.process_time()
    assert outcome(mailer, "send", {"to": to}) == "allow"
    assert time.process_time() - start < 3
