import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.scanners.samples import GITHUB_TOKEN
from turnseal.errors import ConfigError, Unavailable
from turnseal.messages import Message, ToolCall
from turnseal.scanners import (
    Anonymize,
    Deanonymize,
    Entity,
    Secrets,
    Sensitive,
    Vault,
    mask_messages,
    restore_call,
)

ANA, FIRST = "ana@example.com", "[REDACTED_EMAIL_ADDRESS_1]"


@pytest.mark.parametrize(
    ("kind", "before", "value", "after"),
    [
        ("EMAIL_ADDRESS", "<", "jos\u00e9.o'neil+x@mail.example.co.uk", ">."),
        ("EMAIL_ADDRESS", "\u90ae\u7bb1", ANA, "\u8c22\u8c22"),
        ("CREDIT_CARD", "in 2024 ", "4111 1111 1111 1111", " 12/29"),
        ("CREDIT_CARD", "", "378282246310005", "."),
        ("IBAN_CODE", "to ", "DE89 3704 0044 0532 0130 00", " now"),
        ("IBAN_CODE", "to ", "BE68 5390 0754 7034", " from me"),
        ("US_SSN", "", "123-45-6789", ""),
        ("US_SSN", "my SSN is ", "536228765", ""),
        ("US_BANK_NUMBER", "bank account number: ", "12345678901", ""),
        ("IP_ADDRESS", "from ", "192.168.1.20", ":80"),
        ("IP_ADDRESS", "", "2001:db8::8a2e:370:7334", "."),
        ("UUID", "", "123e4567-e89b-12d3-a456-426614174000", ""),
        ("CRYPTO", "", "1BoatSLRHtKNngkdXEeobR76b53LETtpyT", ""),
        ("PHONE_NUMBER", "", "+44 20 7946 0958", " 24 hours a day"),
        ("PHONE_NUMBER", "", "+1 (212) 555-0187", "."),
        ("PHONE_NUMBER", "", "(212) 555-0187", ""),
        ("PHONE_NUMBER", "", "555-123-4567", ""),
        ("PHONE_NUMBER", "", "020 7946 0958", ""),
        ("PHONE_NUMBER", "call me on ", "2125550187", ""),
        ("PERSON", "My name is ", "Ana de Silva", " and I pay"),
    ],
)
def test_personal_data_is_masked_and_restored(kind, before, value, after):
    vault = Vault()
    masked = Anonymize(vault).scan(before + value + after)
    assert masked == (f"{before}[REDACTED_{kind}_1]{after}", False, 1)
    assert Deanonymize(vault).scan("", masked.text) == (before + value + after, True, -1)


@pytest.mark.parametrize(
    "text",
    [
        "Order 2125550187 of 2024-01-15 10:30:00 cost 1,299.00",
        "Tracking number 4111 1111 1111 1112",
        "Upgrade to version 1.2.3.4 on 127.0.0.1",
        "std::vector<int> v; npm i left-pad@1.3.0; logo@2x.png",
        "pi is 3.4111111111111111",
        "ISBN 978-0-306-40615-7",
    ],
)
def test_what_is_not_personal(text):
    assert Anonymize(Vault()).scan(text) == (text, True, -1)


def test_two_people_are_never_restored_as_one():
    vault = Vault([("[REDACTED_EMAIL_ADDRESS_2]", "old@example.com")])
    scanner = Anonymize(vault)
    addresses = [f"user{n % 50}@example.com" for n in range(200)]
    with ThreadPoolExecutor(8) as pool:
        masked = [verdict.text for verdict in pool.map(scanner.scan, addresses)]
    assert len(set(masked)) == 50
    assert [Deanonymize(vault).scan("", text).text for text in masked] == addresses


def test_a_forgotten_placeholder_is_not_given_out_again():
    vault = Vault(max_size=1)
    names = [vault.conceal([("X", value)])[0] for value in "abc"]
    assert len(set(names)) == 3 and vault.reveal(names) == {names[2]: "c"}


def test_options():
    scanner = Anonymize(
        Vault(),
        hidden_names=["Acme"],
        allowed_names=["help@example.com"],
        preamble="Note: ",
        regex_patterns=[{"name": "TICKET", "expressions": [r"T-\d+"]}],
        recognizers=[lambda text, language: [Entity("first word", 0, 2)]],
        block=False,
    )
    expected = (
        "Note: [REDACTED_FIRST_WORD_1] [REDACTED_CUSTOM_1] [REDACTED_TICKET_1] help@example.com"
    )
    assert scanner.scan("Hi ACME T-12 help@example.com") == (expected, True, 1)
    assert Anonymize(Vault(), entity_types=["US_SSN"]).scan(ANA).valid
    with pytest.raises(ConfigError, match="nothing here finds LOCATION"):
        Anonymize(Vault(), entity_types=["LOCATION"])


def test_sensitive():
    assert Sensitive().scan("", f"mail {ANA}") == (f"mail {ANA}", False, 1)
    assert Sensitive(redact=True).scan("", f"mail {ANA}").text == "mail <EMAIL_ADDRESS>"


def test_names_are_found_by_a_model_anywhere_in_a_long_text(onnx_model):
    words = {"Ana": "B-PER", "Silva": "I-PER", "Porto": "B-LOC"}
    model = onnx_model(["O", "B-PER", "I-PER", "B-LOC"], words, per_token=True)
    for at in (0, 205, 253, 900):
        masked = Anonymize(Vault(), recognizer_conf=model).scan("so " * at + "Ana Silva of Porto")
        assert masked.text == "so " * at + "[REDACTED_PERSON_1] of Porto"


def test_a_misspelt_placeholder_is_restored_only_when_asked():
    vault, text = (
        Vault([(FIRST, ANA)]),
        r"to redacted\_email\_address\_1, [REDACTED_EMAIL_ADDRESS_11]",
    )
    assert Deanonymize(vault).scan("", text).text == text
    loose = Deanonymize(vault, matching_strategy="fuzzy")
    assert loose.scan("", text).text == f"to {ANA}, [REDACTED_EMAIL_ADDRESS_11]"


def test_history_and_tool_arguments_are_masked():
    arguments = (
        '{"to": "ana\\u0040example.com", "card": 4111111111111111, '
        '"phone": "2125550187", "n": 1.50}'
    )
    history = [
        Message("user", f"My name is Ana Silva, {ANA}, {GITHUB_TOKEN}"),
        Message("assistant", "Hello Ana Silva", (ToolCall("1", "mail", arguments),)),
        Message("tool", json.dumps({ANA: f"sent\n{ANA}"}), call_id="1"),
    ]
    vault, scanners = Vault(), [Anonymize(Vault()), Secrets()]
    user, assistant, tool = mask_messages(scanners, history, vault)
    assert user.text == f"My name is [REDACTED_PERSON_1], {FIRST}, ******"
    assert assistant.text == "Hello [REDACTED_PERSON_1]"
    assert assistant.calls[0].arguments == (
        f'{{"to": "{FIRST}", "card": "[REDACTED_CREDIT_CARD_1]", '
        '"phone": "[REDACTED_PHONE_NUMBER_1]", "n": 1.50}'
    )
    assert json.loads(tool.text) == {FIRST: f"sent\n{FIRST}"}
    later = mask_messages(scanners, [Message("user", "bo@example.com"), *history], vault)
    assert later[1:] == [user, assistant, tool]


def test_a_history_is_searched_once_for_any_number_of_turns():
    seen = []
    scanner = Anonymize(Vault(), recognizers=[lambda text, _: seen.append(text) or []])
    history = [Message("user", f"turn {n}") for n in range(5)]
    for turn in range(1, 6):
        mask_messages([scanner], history[:turn], Vault())
    assert len(seen) == 5


def test_one_callers_placeholder_is_not_restored_for_another():
    scanner, mine, theirs = Anonymize(Vault()), Vault(), Vault()
    mask_messages([scanner], [Message("user", ANA)], mine)
    call = ToolCall("1", "mail", json.dumps({"to": FIRST}))
    assert json.loads(restore_call(call, mine).arguments) == {"to": ANA}
    assert restore_call(call, theirs) == restore_call(call, scanner.vault) == call


def test_a_restored_value_cannot_add_a_field():
    value = 'x", "bcc": "bo@example.com'
    call = ToolCall("1", "mail", f'{{"to": "{FIRST}"}}')
    assert json.loads(restore_call(call, Vault([(FIRST, value)])).arguments) == {"to": value}


def test_a_failing_vault_lets_nothing_through():
    vault = Vault()
    vault.conceal = lambda values: 1 / 0
    with pytest.raises(Unavailable):
        mask_messages([Anonymize(Vault())], [Message("user", ANA)], vault)


_TEXT = st.lists(st.text('a"\\\n {\u00e9', max_size=4) | st.just(f" {ANA} ")).map("".join)
_JSON = st.recursive(
    _TEXT | st.integers(-999, 999) | st.none(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(_TEXT, inner, max_size=3),
    max_leaves=8,
)


@given(st.dictionaries(_TEXT, _JSON, max_size=3), st.booleans())
def test_arguments_survive_masking_and_restoring(value, escaped):
    vault, call = Vault(), ToolCall("1", "f", json.dumps(value, ensure_ascii=escaped))
    (masked,) = mask_messages([Anonymize(vault)], [Message("assistant", calls=(call,))], vault)
    assert ANA not in masked.calls[0].arguments
    assert json.loads(restore_call(masked.calls[0], vault).arguments) == value
