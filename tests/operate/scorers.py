"""A team's own models, whose probability is written in the text."""

import re


def _stated(word, text):
    return max((int(n) / 1000 for n in re.findall(rf"{word} (\d+)", text)), default=0.0)


def classify(texts):
    return [_stated("parcel", text) for text in texts]


def window(turns):
    return _stated("crate", " ".join(turns))
