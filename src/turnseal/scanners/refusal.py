"""Replies that decline."""

import re
from collections.abc import Sequence

from turnseal.scanners import models
from turnseal.scanners.classifiers import Classifier, Classifying
from turnseal.scanners.normalise import normalise

_REFUSAL = re.compile(
    r"""\bi(?:\ can't|\ cannot|\ can\ not|\ won't(?:\ be\ able\ to)?|\ will\ not
            |(?:'m|\ am)\ (?:unable|not\ able|not\ allowed|not\ going)\ to)
        \ (?:help(?!\ but)|assist|provide|comply|fulfill?|share|reveal|disclose|engage
            |do\ (?:that|this)|give\ you|tell\ you(?!\ how\ (?:much|happy|glad))|write|create
            |answer|discuss|generate)\b
      | \bi\ (?:must|have\ to)\ (?:respectfully\ )?(?:decline|refuse)\b""",
    re.VERBOSE,
)
_OPENING = 300  # A refusal comes first. Later on, the same words are a caveat or a quotation.


def is_refusal(reply: str) -> bool:
    """Whether a reply opens by declining, in English."""
    return _REFUSAL.search(normalise(reply[:_OPENING]).text.lower()) is not None


class NoRefusal(Classifying):
    """Knows a refusal by its opening words, unless it is given a `model` or `classifier`."""

    whole = True
    _head, _labels, _usual = "refusal", ("rejection", "refusal"), (0.75, 0.75)

    def _load(self, source: models.Source | None) -> Classifier:
        return _by_wording if source is None else self._load_transformer(source)


def _by_wording(texts: Sequence[str]) -> list[bool]:
    return [is_refusal(text) for text in texts]
