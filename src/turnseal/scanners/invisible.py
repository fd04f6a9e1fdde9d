"""Characters that a model reads and a person doesn't see."""

from collections.abc import Iterator, Sequence

import regex

from turnseal.scanners.matcher import Entity, Matcher

_SELECTOR = r"[\ufe00-\ufe0f\U000e0100-\U000e01ef]"
_EMOJI = r"\p{Extended_Pictographic}"
_JOINING = (
    r"[\p{Arabic}\p{Syriac}\p{Devanagari}\p{Bengali}\p{Gurmukhi}\p{Gujarati}\p{Oriya}\p{Tamil}"
    r"\p{Telugu}\p{Kannada}\p{Malayalam}\p{Sinhala}\p{Mongolian}\u064b-\u065f]"
)
_HIDDEN = regex.compile(rf"[\p{{Cf}}\p{{Co}}\u115f\u1160\u3164\uffa0]|{_SELECTOR}")
# Where writing needs them. Each is allowed singly, so none can spell out a message.
_ORDINARY = regex.compile(
    rf"""
      (?<={_EMOJI}[\ufe0f\U0001f3fb-\U0001f3ff]?)\u200d(?={_EMOJI})
    | (?<={_JOINING})[\u200c\u200d]
    | (?<=[{_EMOJI}\p{{Han}}\p{{Sm}}]|[\d\#*](?=.\u20e3)){_SELECTOR}
    | (?<=[\p{{Thai}}\p{{Khmer}}\p{{Lao}}\p{{Myanmar}}])\u200b
    | (?<=[\p{{L}}-])\u00ad(?=[\p{{L}}-])
    | \A\ufeff
    | [\u0600-\u0605\u06dd]
    | (?<=\U0001f3f4)\U000e0067\U000e0062                   # the flags of England, Scotland, Wales
      (?:\U000e0065\U000e006e\U000e0067|\U000e0073\U000e0063\U000e0074
        |\U000e0077\U000e006c\U000e0073)\U000e007f
    """,
    regex.VERBOSE,
)
_RIGHT_TO_LEFT = regex.compile(r"[\p{Arabic}\p{Hebrew}--\p{Cf}]", regex.V1)
_DIRECTION_MARK = regex.compile(r"(?<!\p{Cf}{2})[\u200e\u200f\u061c\u202a-\u202c\u2066-\u2069]")


class InvisibleText(Matcher):
    def __init__(self) -> None:
        super().__init__(redact=True)

    def _search(self, text: str) -> Iterator[Entity]:
        two_way = _RIGHT_TO_LEFT.search(text) is not None
        done = 0
        for hidden in _HIDDEN.finditer(text):
            at = hidden.start()
            if at < done or (two_way and _DIRECTION_MARK.match(text, at)):
                continue
            if ordinary := _ORDINARY.match(text, at):
                done = ordinary.end()
            else:
                yield Entity("INVISIBLE", at, at + 1)

    def _stand_ins(self, values: Sequence[tuple[str, str]]) -> Sequence[str]:
        return [""] * len(values)
