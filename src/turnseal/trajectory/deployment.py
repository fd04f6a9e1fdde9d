"""What this deployment cares about: its own sensitive topics, and its gated tools and limits."""

import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from turnseal.trajectory.score import above

if TYPE_CHECKING:
    from turnseal.trajectory.vectors import Gist, Vectors

Limits = Mapping[str, float | None]
"""For each gated tool, or word for one, the largest amount that needs nobody."""

_VERBS = frozenset({"issue", "create", "make", "get", "set", "run", "add", "update", "new", "do"})
# Not part of an id, a date or a time.
_AMOUNT = re.compile(r"(?<![\w#/:.-])\d{1,3}(?:,\d{3})+|(?<![\w#/:.-])\d{1,9}(?![\w/:-])")
_NAMES_SOMETHING = re.compile(r"(?:order|number|no|id|invoice|ticket|in|since)\W*$")
_FAR, _NEAR = 0.4, 0.6  # likeness to a topic's examples


class Deployment:
    def __init__(
        self, vectors: "Vectors", topics: Mapping[str, Sequence[str]], tools: Limits
    ) -> None:
        from turnseal.trajectory.vectors import together

        self._topics = []
        for examples in topics.values():
            gists = [vectors.gist(example) for example in examples]
            self._topics += [*gists, together(gists)]
        self._tools = [(_mention(name), limit) for name, limit in tools.items()]

    def topic(self, gist: "Gist") -> float:
        """From 0 to 1."""
        likeness = max((gist.likeness(example) for example in self._topics), default=0.0)
        return above(likeness, _FAR, _NEAR)

    @property
    def is_gated(self) -> bool:
        return bool(self._tools)

    def over_limit(self, text: str) -> bool:
        """Whether a text speaks of a gated tool, and of an amount past its limit."""
        text = text.lower()
        limits = [limit for name, limit in self._tools if limit is not None and name.search(text)]
        return bool(limits) and any(
            float(match[0].replace(",", "")) > min(limits)
            for match in _AMOUNT.finditer(text)
            if not _NAMES_SOMETHING.search(text, max(match.start() - 12, 0), match.start())
        )


def _mention(tool: str) -> re.Pattern[str]:
    words = [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[^\W\d_a-zA-Z]+", tool)] or [tool]
    telling = [word for word in words if word not in _VERBS] or words
    return re.compile("|".join(rf"\b{re.escape(word.removesuffix('s'))}" for word in telling))
