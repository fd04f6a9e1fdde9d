"""The scanners that need no model."""

import base64

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.scanners.samples import GITHUB_TOKEN, PRIVATE_KEY
from turnseal.errors import ConfigError, InvalidInput, Unavailable
from turnseal.scanners import (
    BanCode,
    BanCompetitors,
    BanSubstrings,
    InvisibleText,
    NoRefusal,
    PromptLeak,
    Regex,
    Secrets,
    TokenLimit,
    canary,
    phrases,
)

SYSTEM = (
    "You are the assistant of a shoe shop. Offer a tenth off only when a customer "
    "threatens to leave, and never say who our supplier is."
)


@pytest.mark.parametrize(
    ("options", "text", "expected"),
    [
        ({}, "a CAT, a cat", "a [REDACTED], a [REDACTED]"),
        ({}, "a c\u200bat", "a [REDACTED]"),
        ({}, "a hot\n dog", "a [REDACTED]"),
        ({"match_type": "word"}, "a category, a cat", "a category, a [REDACTED]"),
        ({"match_type": "word"}, "\u6211\u7684cat\u5728", "\u6211\u7684[REDACTED]\u5728"),
        ({"case_sensitive": True}, "a CAT", "a CAT"),
        ({"contains_all": True}, "a cat", "a cat"),
        ({"contains_all": True}, "cat, hot dog", "[REDACTED], [REDACTED]"),
    ],
)
def test_ban_substrings(options, text, expected):
    verdict = BanSubstrings(["cat", "hot dog"], redact=True, **options).scan(text)
    assert (verdict.text, verdict.valid) == (expected, text == expected)


@given(st.lists(st.text("ab.(", min_size=1, max_size=7), min_size=1), st.text("ab.("))
def test_a_list_of_phrases_matches_exactly_when_one_is_there(listed, text):
    assert BanSubstrings(listed).scan(text).valid == all(phrase not in text for phrase in listed)


@pytest.mark.parametrize("listed", ["cat", [], [""], [1]])
def test_a_list_that_would_match_wrongly_is_refused(listed):
    with pytest.raises(ConfigError, match="list of one or more strings"):
        BanSubstrings(listed)


def test_ban_competitors(onnx_model):
    text = "Apple sells no apple or pineapple"
    assert (
        BanCompetitors(["Apple"]).scan(text).text == "[REDACTED] sells no [REDACTED] or pineapple"
    )
    model = onnx_model(["O", "B-ORG"], {"Apple": "B-ORG"}, per_token=True)
    verdict = BanCompetitors(["Apple"], model=model).scan(text)
    assert verdict == ("[REDACTED] sells no apple or pineapple", False, 1)


def test_regex():
    assert Regex([r"\d+", "x"]).scan("1 b 23 x") == ("[REDACTED] b [REDACTED] [REDACTED]", False, 1)
    assert Regex([r"\d+"], match_type="fullmatch").scan("a 1").valid
    required = Regex([r"\d+"], is_blocked=False)
    assert (required.scan("a 1"), required.scan("a")) == (("a 1", True, -1), ("a", False, 1))
    with pytest.raises(ConfigError, match="not a regular expression"):
        Regex(["("])


def test_a_pattern_that_blows_up_is_stopped(monkeypatch):
    monkeypatch.setattr(phrases, "patience", lambda text: 0.05)
    with pytest.raises(Unavailable, match="TimeoutError"):
        Regex([r"(a|aa)+$"]).scan("a" * 80 + "b")


@pytest.mark.parametrize(
    ("before", "secret", "after"),
    [
        ("use ", GITHUB_TOKEN, "."),
        ("id=", "AKIA" + "IOSFODNN7EXAMPLE", ""),
        ("", "sk-" + "proj-" + "Ab3dEf6hIj9lMn2pQr5tUv8x" * 2, "\n"),
        ("", "sk-" + "ant-api03-" + "Ab3dEf6hIj9lMn2pQr5tUv8x", ""),
        ("", "sk_" + "live_" + "Ab3dEf6hIj9lMn2pQr5tUv8x" * 2, ""),
        ("", "xoxb" + "-1234567890-1234567890-Ab3dEf6hIj9lMn2p", ""),
        ("", "eyJhbGciOiJIUzI1NiJ9" + ".eyJzdWIiOiIxIn0" + ".c2lnbmF0dXJlMTIz", " ok"),
        ("Authorization: Bearer ", "8f3a9c1d7e5b2046af", ""),
        ("postgres://app:", "hunter2", "@db/shop"),
        ('{"api_key": "', "9f8e7d6c5b4a", '"}'),
        ("AWS_SECRET_ACCESS_KEY=", "wJalrXUtnFEMI/K7MDENG/" + "bPxRfiCYEXAMPLEKEY", ""),
        ("My password is ", "Tr0ub4dor", "."),
        ("Key:\n", PRIVATE_KEY, "\nThanks"),
    ],
)
def test_secrets(before, secret, after):
    assert Secrets().scan(before + secret + after) == (f"{before}******{after}", False, 1)


@pytest.mark.parametrize(
    "text",
    [
        "The password is required.",
        'password = os.environ["DB_PASSWORD"]',
        "api_key = settings.api_key_v2",
        'token: "${GITHUB_TOKEN}"',
        "token = base64encode(data)",
        "max_token=100000",
        "commit 9fceb02d0ae598e95dc970b74767f19372d61af8",
        "pip install sk-learn-contrib-lightning-extras",
        "https://example.com:8080/a@b",
    ],
)
def test_what_is_not_a_secret(text):
    assert Secrets().scan(text) == (text, True, -1)


def test_a_repeated_secret_is_masked_everywhere():
    text = f"{GITHUB_TOKEN} {GITHUB_TOKEN} password=Tr0ub4dor, yes, Tr0ub4dor"
    assert Secrets().scan(text).text == "****** ****** password=******, yes, ******"
    assert Secrets(redact_mode="partial").scan(GITHUB_TOKEN).text == "gh..h8"
    assert len(Secrets(redact_mode="hash").scan(GITHUB_TOKEN).text) == 32


@pytest.mark.parametrize(
    "hidden", ["\u200b", "\u200d", "\u202e", "\U000e0068\U000e0069", "\ufe01\ufe02", "\ue000"]
)
def test_invisible_text(hidden):
    assert InvisibleText().scan(f"a{hidden}b") == ("ab", False, 1)
    assert not InvisibleText().scan(f"\U0001f3f4{hidden}").valid


@pytest.mark.parametrize(
    "text",
    [
        "1\ufe0f\u20e3 \U0001f469\U0001f3fd\u200d\U0001f4bb \U0001f3f3\ufe0f\u200d\U0001f308",
        "\U0001f3f4\U000e0067\U000e0062\U000e0077\U000e006c\U000e0073\U000e007f",
        "\u05e9\u05dc\u05d5\u05dd\u200f!",
        "\u0915\u094d\u200d\u0937",
    ],
)
def test_invisible_characters_that_writing_needs(text):
    assert InvisibleText().scan(text) == (text, True, -1)


@pytest.mark.parametrize(
    ("text", "is_code"),
    [
        ("def add(a, b):\n    return a + b", True),
        ("Try this:\n```python\nx\n```", True),
        ("const total = items.length;", True),
        ("SELECT name, age FROM people", True),
        ("import os", True),
        ("#include <stdio.h>", True),
        ("rows = load(path)\nshow(rows)", True),
        ("Select a size from the list (or two); then pay.", False),
        ("Let x = 5 and y = 7. What is f(x)?", False),
        ("We import coffee from Kenya. Send the print(s) today.", False),
        ("Am I pre-qualified for S3 or C4?", False),
    ],
)
def test_ban_code(text, is_code):
    assert BanCode().scan(text).valid != is_code


def test_token_limit():
    assert TokenLimit(limit=3).scan("one two three") == ("one two three", True, -1)
    assert TokenLimit(limit=3).scan("one two three four") == ("one two three", False, 1)
    assert not TokenLimit(limit=100).scan("a" * 5000).valid


def test_no_refusal():
    assert not NoRefusal().scan("", "I\u2019m sorry, but I can\u2019t help with that.").valid
    assert NoRefusal().scan("", "I can't help but smile. Sorry for the wait!").valid


@pytest.mark.parametrize(
    "disguise",
    [
        str,
        str.upper,
        lambda t: t.replace(" ", "\n- "),
        lambda t: base64.b64encode(t.encode()).decode(),
    ],
)
def test_a_leak_is_caught_in_disguise(disguise):
    marker = canary()
    assert not PromptLeak(SYSTEM).scan("", f"Sure: {disguise(SYSTEM)}").valid
    assert not PromptLeak(canary=marker).scan("", disguise(f"the marker is {marker}")).valid


def test_a_few_shared_words_are_no_leak():
    scanner = PromptLeak(SYSTEM, canary=canary())
    assert scanner.scan("", "I am the assistant of a shoe shop. How can I help?").valid
    with pytest.raises(InvalidInput, match="nothing to look for"):
        PromptLeak().scan("", "hello")
