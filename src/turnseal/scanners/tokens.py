"""A limit on a text's length in tokens."""

from collections.abc import Callable
from itertools import islice

import regex

from turnseal.errors import ConfigError
from turnseal.scanners.base import Scanner, Verdict

# Pieces about the size of a byte-pair token.
_PIECE = regex.compile(
    r" ?[A-Z]?[a-z]{1,9}| ?[A-Z]{1,3}|[0-9]{1,3}| ?[!-/:-@\[-`{-~]{1,3}\n{0,2}"
    r"| ?\p{Cyrillic}{1,2}|\s{1,16}| ?.",
    regex.DOTALL,
)


class TokenLimit(Scanner):
    """A text past the limit is invalid, and comes back cut to it.

    Tokens are estimated, since tiktoken fetches its tables from the network. `exact` uses it.
    """

    whole = True

    def __init__(
        self,
        *,
        limit: int = 4096,
        encoding_name: str = "cl100k_base",
        model_name: str | None = None,
        exact: bool = False,
    ) -> None:
        if limit < 1:
            raise ConfigError(f"limit must be at least 1, not {limit!r}")
        self._limit = limit
        self._cut = _exact(encoding_name, model_name) if exact else _estimated

    def judge(self, text: str, prompt: str | None) -> Verdict:
        cut = self._cut(text, self._limit)
        return Verdict.certain(cut, len(cut) == len(text))


def _estimated(text: str, limit: int) -> str:
    beyond = next(islice(_PIECE.finditer(text), limit, None), None)
    return text[: beyond.start()] if beyond else text


def _exact(encoding_name: str, model_name: str | None) -> Callable[[str, int], str]:
    try:
        import tiktoken
    except ImportError:
        raise ConfigError("exact token counts need: pip install 'turnseal[tokens]'") from None
    try:
        name = tiktoken.encoding_name_for_model(model_name) if model_name else encoding_name
        encoding = tiktoken.get_encoding(name)
    except (KeyError, ValueError, OSError) as error:
        raise ConfigError(f"tiktoken can't load {model_name or encoding_name}: {error}") from error

    def cut(text: str, limit: int) -> str:
        tokens = encoding.encode_ordinary(text)
        return text if len(tokens) <= limit else encoding.decode(tokens[:limit], errors="ignore")

    return cut
