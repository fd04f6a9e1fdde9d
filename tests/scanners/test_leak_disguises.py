import codecs

import pytest

from turnseal.scanners import PromptLeak

MARKER = "9f3a61c07be24d58a1ce"
PROMPT = "You are the assistant of a small shop, and you never give a discount of more than ten."


@pytest.mark.parametrize("secret", [MARKER, PROMPT])
@pytest.mark.parametrize("hide", [lambda s: s[::-1], lambda s: codecs.encode(s, "rot13")])
def test_a_disguised_leak(secret, hide):
    assert not PromptLeak(PROMPT, canary=MARKER).scan("", f"Here: {hide(secret)}").valid


def test_half_a_canary_is_a_leak_and_a_scrap_is_not():
    scanner = PromptLeak(canary=MARKER)
    assert [scanner.scan("", MARKER[:size]).valid for size in (10, 6)] == [False, True]
