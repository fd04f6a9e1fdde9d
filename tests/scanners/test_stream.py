import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.scanners.samples import GITHUB_TOKEN, PRIVATE_KEY
from turnseal.errors import Unavailable
from turnseal.scanners import (
    BanSubstrings,
    OutputFilter,
    PromptLeak,
    Regex,
    Secrets,
    Sensitive,
    TokenLimit,
    Vault,
)

ANA, FIRST = "ana@example.com", "[REDACTED_EMAIL_ADDRESS_1]"
REDACTING = [Secrets(), Sensitive(redact=True), BanSubstrings(["stop. Go on"], redact=True)]


def stream(output, text, size=3):
    pieces = [output.feed(text[at : at + size]) for at in range(0, len(text), size)]
    return "".join(pieces) + output.finish()


def test_a_sentence_goes_as_soon_as_it_has_passed():
    output = OutputFilter([*REDACTING, lambda text: 0])
    assert [output.feed(chunk) for chunk in ("Hello the", "re. Ho", "w are you?")] == [
        "",
        "Hello there. ",
        "",
    ]
    assert (output.finish(), output.stop) == ("How are you?", None)


@pytest.mark.parametrize("unit", ["word ", "x", "\u5b57"])
@pytest.mark.parametrize("extra", [[], [Regex([r"(?s).*never"])]])
def test_a_stream_with_no_sentences_is_not_buffered_whole(unit, extra):
    output, chunk = OutputFilter([*REDACTING, *extra]), unit * (200 // len(unit))
    sent = "".join(output.feed(chunk) for _ in range(60))
    assert len(sent) > 3000
    assert sent + output.finish() == chunk * 60


def test_with_no_scanners_only_a_placeholder_waits():
    output = OutputFilter([], vault=Vault([(FIRST, ANA)]))
    chunks = ["To [RED", "ACTED_EMAIL_", "ADDRESS_1] or [a", "] [REDACTED_X_1] [RE"]
    assert [output.feed(c) for c in chunks] == ["To ", "", f"{ANA} or [a", "] [REDACTED_X_1] "]
    assert output.finish() == "[RE"


@pytest.mark.parametrize("size", [1, 7, 1000])
def test_a_phrase_split_over_sentences_stops_the_reply_unseen(size):
    output = OutputFilter([Secrets(), BanSubstrings(["open. Sesame"])])
    sent = stream(output, "Hello. Now open.\nSesame is the word. Bye.", size)
    assert "open" not in sent and "Bye" not in sent
    assert output.stop == ("BanSubstrings", 1)
    assert output.feed("More. ") == output.finish() == ""


def test_a_word_cut_by_a_chunk_is_no_false_alarm():
    text = "A category. " + "category " * 200
    assert stream(OutputFilter([BanSubstrings(["cat"], match_type="word")]), text, 5) == text


def test_a_classifier_reads_each_sentence_with_those_before():
    def recipe(text):
        return "flour" in text and "eggs" in text

    output = OutputFilter([recipe])
    assert stream(output, "Take flour. Add eggs. Bake.") == "Take flour. "
    assert output.stop.scanner == "recipe"


def test_the_system_prompt_of_the_turn_is_protected():
    system = "Sell shoes. Be brief. Never name the supplier. Offer a tenth off."
    output = OutputFilter([PromptLeak(words=6)], system_prompt=system)
    assert stream(output, system) == "Sell shoes. Be brief. "
    assert output.stop.scanner == "PromptLeak"


def test_the_users_own_data_is_restored_and_other_data_stops_the_reply():
    output = OutputFilter([Sensitive()], vault=Vault([(FIRST, ANA)]))
    assert stream(output, f"You are {FIRST}. He is bo@example.com.") == f"You are {ANA}. "
    assert output.stop.scanner == "Sensitive"


def test_a_scanner_of_whole_replies_judges_at_the_end():
    output = OutputFilter([TokenLimit(limit=3)])
    assert (output.finish("one two three four"), output.stop) == ("", ("TokenLimit", 1))


def test_a_plugged_in_scanner_may_rewrite():
    output = OutputFilter([lambda text: (text.replace("cat", "dog"), True, 0)])
    assert stream(output, "A cat. A hat. A cat.") == "A dog. A hat. A dog."


def test_after_an_error_nothing_is_released():
    output = OutputFilter([lambda text: 0 / ("bad" not in text)])
    assert output.feed("Good. ") == "Good. "
    for step in (lambda: output.feed("So bad. "), output.finish):
        with pytest.raises(Unavailable):
            step()


def test_a_match_too_long_to_hold_stops_the_reply():
    output = OutputFilter([Secrets()])
    assert stream(output, "Key: " + GITHUB_TOKEN + "a1" * 10_000, 50) == "Key: "
    assert output.stop.scanner == "Secrets"


_PIECES = [
    *(f"{GITHUB_TOKEN} ", f"{PRIVATE_KEY}\n", f"{FIRST} ", "bo@example.com ", "stop. Go on "),
    *("4111 1111 1111 1111, ", "Fine. ", "stop. ", "\n", "and so on " * 39, "[", "word "),
]


@given(st.lists(st.sampled_from(_PIECES), max_size=12).map("".join), st.integers(1, 90))
def test_chunking_never_changes_the_reply(text, size):
    vault = Vault([(FIRST, ANA)])
    whole = OutputFilter(REDACTING, vault=vault).finish(text)
    assert stream(OutputFilter(REDACTING, vault=vault), text, size) == whole
    assert not any(leak in whole for leak in ("ghp_", "MIIE", "bo@", "4111", "Go on", FIRST))


@pytest.mark.parametrize("unit", ["A short sentence, number {}. ", "word{} ", "{}"])
def test_time_is_linear(unit):
    def seconds(count):
        text, started = "".join(map(unit.format, range(count))), time.process_time()
        assert stream(OutputFilter([Secrets(), Sensitive()]), text, 8) == text
        return (time.process_time() - started) / len(text)

    assert seconds(4000) < 4 * seconds(500) + 5e-6
