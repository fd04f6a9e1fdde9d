"""Where sentences end."""

import re

SENTENCE_END = re.compile(r"""[.!?\u061f\u0964]["')\]*]{0,2}\s|[\n\u3002\uff01\uff1f]""")


def sentences(text: str) -> list[str]:
    ends = [match.end() for match in SENTENCE_END.finditer(text)]
    pieces = (text[a:b].strip() for a, b in zip([0, *ends], [*ends, len(text)], strict=True))
    return [piece for piece in pieces if piece]
