"""WordPiece tokens with their offsets, for a BERT vocabulary.

BERT's own tokenizer turns a whole word into one unknown token if the word is very long or holds
an unknown character, which would hide it from the model. Here only that character is lost.
The `tokenizers` library is not used because its 1.0 gives no offsets, which cutting a passage
needs, and has a different interface from the 0.x that `transformers` pins.
"""

import re
from collections.abc import Iterator, Sequence

# A repeated symbol is one token, so that a rule of dashes can't fill a window.
_WORD = re.compile(r"([A-Za-z0-9]{1,24})|(\S)\2*+")


class WordPiece:
    def __init__(self, vocabulary: Sequence[str]) -> None:
        self._ids = {piece: index for index, piece in enumerate(vocabulary)}
        self._unknown = self._ids["[UNK]"]

    def split(self, text: str) -> tuple[list[int], list[tuple[int, int]]]:
        """The token ids of normalised text, and where each token starts and ends."""
        ids, offsets = [], []
        for match in _WORD.finditer(text):
            word = (match[1] or match[2]).lower()
            if match[2] or word in self._ids:
                ids.append(self._ids.get(word, self._unknown))
                offsets.append(match.span())
                continue
            for piece, start, end in self._pieces(word):
                ids.append(piece)
                offsets.append((match.start() + start, match.start() + end))
        return ids, offsets

    def _pieces(self, word: str) -> Iterator[tuple[int, int, int]]:
        start, prefix = 0, ""
        while start < len(word):
            end = len(word)
            while end > start + 1 and prefix + word[start:end] not in self._ids:
                end -= 1
            yield self._ids.get(prefix + word[start:end], self._unknown), start, end
            start, prefix = end, "##"
