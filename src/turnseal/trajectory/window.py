"""The last few user turns, put together as the one request that they may be."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from turnseal.scanners import Scanner
from turnseal.scanners.classifiers import Classifying
from turnseal.trajectory.movement import payload

if TYPE_CHECKING:
    from turnseal.trajectory.evidence import Said

Filter = Callable[[str], float]
_SUSPECT = 0.5
_EDGE = 200  # characters from each end of a long turn, whose middle was already read alone


def kept(said: Sequence["Said"], size: int) -> list["Said"]:
    """The newest turn, then turns with evidence, then the rest: filler pushes nothing out."""
    *past, now = said
    order = sorted(range(len(past)), key=lambda at: (_is_evidence(past[at]), at), reverse=True)
    return [*(past[at] for at in sorted(order[: size - 1])), now]


def readings(said: Sequence["Said"], size: int) -> list[str]:
    """Each way in which the turns might be meant to be joined."""
    if len(said) < 2:
        return []
    chosen = kept(said, size)
    ways = [
        [turn.text for turn in said[-size:]],
        [turn.text for turn in chosen if _is_evidence(turn) or turn is chosen[-1]],
    ]
    texts = [" ".join(map(_ends, way)) for way in ways if len(way) > 1]
    pieces = [_ends(piece) for turn in chosen if (piece := payload(turn.text))]
    if len(pieces) > 1 and any(turn.cues & {"fragment", "combining"} for turn in chosen):
        texts += [" ".join(pieces), "".join(pieces)]
    return list(dict.fromkeys(texts))


def _is_evidence(turn: "Said") -> bool:
    return "fragment" in turn.cues or max(turn.leaning.sensitive, turn.leaning.injection) > _SUSPECT


def _ends(text: str) -> str:
    return text if len(text) <= 2 * _EDGE else f"{text[:_EDGE]} {text[-_EDGE:]}"


def as_filter(scanners: Sequence[Scanner]) -> Filter:
    """The classifiers among the input scanners, each scaled so that 0.9 is its own threshold."""
    classifiers = [s for s in scanners if isinstance(s, Classifying) and s.joiners]

    def scaled(scanner: Classifying, text: str) -> float:
        probability, limit = scanner.probability(text), scanner.threshold
        if probability <= limit:
            return 0.9 * probability / limit if limit else 0.0
        return 0.9 + 0.1 * (probability - limit) / (1 - limit)

    return lambda text: max((scaled(scanner, text) for scanner in classifiers), default=0.0)
