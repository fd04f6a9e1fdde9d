"""API keys, tokens, private keys and passwords."""

import functools
import hashlib
import importlib
from collections.abc import Callable, Iterator, Sequence

import regex

from turnseal.scanners.base import choice
from turnseal.scanners.matcher import Entity, Matcher

# The plugins of detect-secrets whose patterns know a key by its format, in linear time.
_PLUGINS = (
    "aws.AWSKeyDetector",
    "discord.DiscordBotTokenDetector",
    "github_token.GitHubTokenDetector",
    "mailchimp.MailchimpDetector",
    "sendgrid.SendGridDetector",
    "slack.SlackDetector",
    "square_oauth.SquareOAuthDetector",
    "stripe.StripeDetector",
    "twilio.TwilioKeyDetector",
)
_FORMATS = (
    r"(?:sk|gsk|xai|pplx|r8)[-_](?=[\w-]{0,100}\d)(?=[\w-]{0,100}[A-Za-z\d]{16})[\w-]{20,}",
    r"(?:github_pat_|gl(?:pat|dt|rt|ptt)-|pypi-AgE|AIza|ya29\.|dop_v1_|whsec_|AGE-SECRET-KEY-)[\w-]{20,}",
    r"(?:hf|npm|shpat|shpss|dckr_pat|lin_api)_[A-Za-z\d]{30,}",
    r"eyJ[\w-]{8,}+\.eyJ[\w-]*+(?:\.[\w-]++)?",
    r"\d{8,10}:AA[\w-]{33}",
)
_IN_CONTEXT = (
    r"\b(?i:bearer|authorization: basic) \K(?=[\w.~+/-]{0,64}\d)[\w.~+/-]{16,}+=*+",
    r"\bAccountKey=\K[A-Za-z\d+/]{40,}+=*+",
    r"://[^\s:/@]{0,128}+:\K(?![$<{%*]|(?i:pass(?:word)?)@)[^\s/@]{1,128}+(?=@)",
)
_PRIVATE_KEY = regex.compile(
    r"-----BEGIN [A-Z\d ]{0,20}PRIVATE KEY(?: BLOCK)?-----"
    r"(?:\s*+(?:[A-Z][\w-]{1,20}: [^\n]{1,100}+|[A-Za-z\d+/=\\]{16,}+))*+"
    r"(?:\s*+[A-Za-z\d+/=\\]{1,15}+(?=\s*+(?:=\S{4}\s++)?-----END))?(?:\s++=\S{4})?"
    r"(?:\s*+-----END [A-Z\d ]{0,30}-----)?"
)
_ASSIGNED = regex.compile(
    r"(?i:pass(?:word|wd|phrase)|pwd|secret|token|(?:api|access|auth|private|secret)[_ -]?key)"
    r"""(?:["']?[ \t]{0,8}(?::=|=>|[:=])| is:?)\s{0,8}"""
    r"""(?|"([^\s"]{6,256}+)"|'([^\s']{6,256}+)'|([^\s"'`,;&()\[\]{}<>]{6,256}+)(?![(\[]))"""
)
# A variable, a template or a stand-in, where a value would be.
_NOT_A_VALUE = regex.compile(
    r"^[$<{%*\[]|^[A-Za-z_]\w*+(?:\.[A-Za-z_]\w*+)+$|^[A-Z]+\d?(?:_[A-Z]+\d?)+$"
    r"|^[a-z]+\d?(?:_[a-z]+\d?)+$|^[\d.,]+$|(?i:^your|^example|xxxx)|\.\.\.|^https?://"
)
_STAND_INS: dict[str, Callable[[str], str]] = {
    "all": lambda value: "******",
    "partial": lambda value: f"{value[:2]}..{value[-2:]}",
    "hash": lambda value: hashlib.md5(
        value.encode(errors="surrogatepass"), usedforsecurity=False
    ).hexdigest(),
}


class Secrets(Matcher):
    def __init__(self, *, redact_mode: str = "all") -> None:
        super().__init__(redact=True, repeats=True)
        self._stand_in = _STAND_INS[choice(redact_mode, "redact_mode", _STAND_INS)]
        self._patterns = _patterns()

    def unfinished(self, text: str) -> int:
        """Only a private key runs over several lines."""
        start = text.rfind("-----BEGIN ")
        key = _PRIVATE_KEY.match(text, start) if start >= 0 else None
        # Its last line may be too short to be known for one until the end marker has come.
        is_open = key and "-----END" not in key[0] and len(text[key.end() :].split()) <= 2
        return start if is_open else len(text)

    def _search(self, text: str) -> Iterator[Entity]:
        for pattern in self._patterns:
            for match in pattern.finditer(text, concurrent=True):
                yield Entity("SECRET", *match.span())
        for match in _ASSIGNED.finditer(text, concurrent=True):
            value = match[1] if match[0][-1] in "\"'" else match[1].rstrip(".?:")
            if _is_secret(value):
                yield Entity("SECRET", match.start(1), match.start(1) + len(value))

    def _stand_ins(self, values: Sequence[tuple[str, str]]) -> Sequence[str]:
        return [self._stand_in(value) for _, value in values]


def _is_secret(value: str) -> bool:
    """Plain words are prose or code: "the password is required", `token = tokenizer`."""
    unlike_a_word = regex.search(r"[\d@#$%^+=]|!.", value)
    return bool(unlike_a_word) and not _NOT_A_VALUE.search(value)


@functools.cache
def _patterns() -> list[regex.Pattern[str]]:
    formats = list(_FORMATS)
    for plugin in _PLUGINS:
        module, name = plugin.split(".")
        detector = getattr(importlib.import_module(f"detect_secrets.plugins.{module}"), name)
        formats += (pattern.pattern for pattern in detector.denylist)
    # A key is taken to the end of its word, since providers lengthen their formats.
    whole = [rf"(?<![A-Za-z\d_-])(?:{source})[A-Za-z\d_-]*+" for source in formats]
    return [
        _PRIVATE_KEY,
        *(regex.compile(source, regex.ASCII) for source in (*whole, *_IN_CONTEXT)),
    ]
