"""Inputs that are nearly right, which reach further into a parser than noise does.

TURNSEAL_FUZZ=100 tries a hundred times as many, and new ones on each run.
"""

import copy
import itertools
import os

from hypothesis import settings
from hypothesis import strategies as st

SCALE = int(os.environ.get("TURNSEAL_FUZZ", "1"))
ODD = [
    *(None, True, False, 0, -1, 1, 2**31, 2**63, -(2**63) - 1, 10**400, 0.5, 1e308, 5e-324),
    *("", " ", "*", "\0", "a\r\nb", "\ufeff", "é😀", "x" * 600, "%s{}", "../..", "NaN", "{"),
    *([], {}, [None], [[]], [{}], [""], [1], {"": ""}, {"type": None}, {"type": []}, {"text": 1}),
]
odd = st.sampled_from(ODD)
json_values = st.recursive(
    odd | st.text(max_size=8) | st.integers() | st.floats(allow_nan=False, allow_infinity=False),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3)
    ),
    max_leaves=8,
)


def fuzz(examples):
    return settings(max_examples=examples * SCALE, derandomize=SCALE == 1)


def _places(parent):
    for key in list(parent) if isinstance(parent, dict) else range(len(parent)):
        yield parent, key
        if isinstance(parent[key], dict | list):
            yield from _places(parent[key])


@st.composite
def mutated(draw, value):
    """A JSON object or array with a few of its parts dropped, repeated, moved or replaced."""
    value = copy.deepcopy(value)
    for _ in range(draw(st.integers(1, 3))):
        if not (places := list(_places(value))):
            break
        at = st.integers(0, len(places) - 1).map(places.__getitem__)
        (parent, key), (source, name) = draw(at), draw(at)
        other = copy.deepcopy(source[name] if draw(st.integers(0, 2)) == 2 else draw(odd))
        match draw(st.sampled_from(["replace", "replace", "drop", "add"])):
            case "replace":
                parent[key] = other
            case "drop":
                del parent[key]
            case _ if isinstance(parent, list):
                parent.insert(key, other)
            case _:
                parent[str(name)] = other
    return value


@st.composite
def spliced(draw, text, pieces):
    """Text or bytes, with a few stretches replaced by `pieces`."""
    for _ in range(draw(st.integers(1, 3))):
        start = draw(st.integers(0, len(text)))
        text = (
            text[:start] + draw(st.sampled_from(pieces)) + text[start + draw(st.integers(0, 4)) :]
        )
    return text


def made_of(*pieces, most=14):
    return st.lists(st.sampled_from(pieces), max_size=most).map(pieces[0][:0].join)


def cut(data, places):
    edges = sorted({0, len(data), *(place % (len(data) + 1) for place in places)})
    return [data[a:b] for a, b in itertools.pairwise(edges)]
