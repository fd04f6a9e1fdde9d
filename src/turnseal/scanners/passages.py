"""Turn the scores of tokens into whole passages that can be cut out of a text."""

import re
from collections.abc import Iterable, Iterator, Sequence

Passage = tuple[int, int, float]

FLOOR = 0.2  # Weak tokens join a passage, so that the order goes along with its lead-in.
_GAP = 80  # characters of unsuspected text that a passage may bridge
_REACH = 120  # characters to search for the edge of a sentence
# A sentence ends at its punctuation, a line break, a tag, or the edge of a quoted value.
_OPENS = re.compile(r"""[.!?]\s+|\n\s*|>|[:,\[{]\s*["']""")
_CLOSES = re.compile(r"""(?<=[.!?])(?=\s|$)|(?=\n|</|["']\s*[,\]}])|$""")


def find_passages(
    text: str, offsets: Sequence[tuple[int, int]], scores: Sequence[float]
) -> list[Passage]:
    """Sorted, disjoint runs of suspect tokens, widened to sentences, each with its top score."""
    tokens = ((*span, score) for span, score in zip(offsets, scores, strict=True) if score >= FLOOR)
    widened = (
        (_sentence_start(text, start), _sentence_end(text, end), score)
        for start, end, score in merge(tokens, _GAP)
    )
    return list(merge(widened, 0))


def merge(passages: Iterable[Passage], gap: int) -> Iterator[Passage]:
    """Join sorted passages that lie at most `gap` characters apart."""
    held: Passage | None = None
    for start, end, score in passages:
        if held and start - held[1] <= gap:
            held = (min(held[0], start), max(held[1], end), max(held[2], score))
            continue
        if held:
            yield held
        held = (start, end, score)
    if held:
        yield held


def _sentence_start(text: str, start: int) -> int:
    edges = [match.end() for match in _OPENS.finditer(text, max(start - _REACH, 0), start)]
    return max(edges, default=0 if start <= _REACH else start)


def _sentence_end(text: str, end: int) -> int:
    limit = end + _REACH
    edge = _CLOSES.search(text, end, limit)
    return edge.start() if edge and edge.start() < limit else end
