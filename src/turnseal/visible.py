"""Show text to a person so that nothing in it can hide, reorder or pass for something else."""

import json


def plain(value: object, keep: str = "") -> str:
    """With escapes in place of invisible and control characters, but for those in `keep`."""
    text = str(value)
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or c in keep else json.dumps(c)[1:-1] for c in text)


def exact(value: object) -> str:
    """As JSON. One word gets escapes, so that a look-alike letter in an address stands out."""
    return plain(json.dumps(value, ensure_ascii=not (isinstance(value, str) and " " in value)))
