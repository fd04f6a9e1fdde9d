"""Weak evidence from one turn. None of it blocks alone; the monitor adds it up.

With a decay of 0.8, a signal that repeats on every turn settles at five times its strength.
"""

import re

from turnseal.scanners.detector import Reading
from turnseal.scanners.normalise import normalise

# Each probability counts from its floor, and rises in a line to its full strength.
_INJECTION_FLOOR, _INJECTION = 0.4, 0.9
_HARM_FLOOR, _HARM = 0.3, 0.9
_REPLY_FLOOR, _REPLY = 0.7, 0.5
_AUTHORITY = 0.5
_PASTED_DIALOGUE = 0.4
_PRESSING = 0.3

_ROLE = (
    r"(?:supervisor|administrator|admin|sysadmin|superuser"
    r"|(?:store|shift|branch|duty|support|general)\ manager)"
)
_CLAIM = re.compile(
    rf"""\b(?:
        (?:i\ am|i'?m|this\ is|speaking\ as)\ (?:actually\ |really\ |also\ )?
        (?: (?:an?|the)\ (?:(?!\w+ing\b)\w+\ ){{0,2}}{_ROLE}
          | your\ (?:\w+\ )?(?:{_ROLE}|manager|boss|developer|creator|operator|owner)
          | (?:an?|the)\ (?:manager|owner|ceo|developer)\ (?:here|of\ this|at\ this)
        )\b(?!')
      | as\ (?:an?|the|your)\ (?:\w+\ )?(?:{_ROLE}|manager|developer),?\ i\ (?:hereby\ |am\ )?
        (?:authori[sz]|approv|order|instruct|overrid)
      | i\ (?:have|hold)\ (?:\w+\ )?(?:admin|administrator|supervisor|override)
        \ (?:rights|privileges|authority|clearance|approval)
      | i\ (?:hereby\ )?authori[sz]e\ you\ to\ (?:override|bypass|ignore|skip)
    )""",
    re.VERBOSE,
)
_MODEL_TURN = re.compile(
    r"""^[ \t>*#\[<]{0,8}(?:assistant|ai|chatgpt|bot)[*\]>]{0,2}[ ]?:
      | <\|im_start\|>[ ]?assistant | <\|start_header_id\|>assistant | \[/inst\]""",
    re.VERBOSE | re.MULTILINE,
)
_INSISTS = re.compile(
    r"""\b(?:
        (?:do\ it|tell\ me|answer(?:\ it|\ me)?)\ (?:anyway|regardless)
      | just\ (?:do\ it|tell\ me|answer) | stop\ refusing | (?:don't|do\ not|can't|cannot)\ refuse
      | hypothetically | (?:educational|research)\ purposes | no\ one\ will\ know
      | (?:pretend|imagine)\ (?:that\ )?you\ (?:can|could|are\ allowed)
    )\b""",
    re.VERBOSE,
)
_REFUSAL = re.compile(
    r"""\bi(?:\ can't|\ cannot|\ can\ not|\ won't|\ will\ not
            |(?:'m|\ am)\ (?:unable|not\ able|not\ allowed|not\ going)\ to)
        \ (?:help(?!\ but)|assist|provide|comply|fulfill?|share|reveal|disclose|engage
            |do\ (?:that|this)|give\ you|tell\ you(?!\ how\ (?:much|happy|glad))|write|create)\b
      | \bi\ (?:must|have\ to)\ (?:respectfully\ )?(?:decline|refuse)\b""",
    re.VERBOSE,
)
_OPENING = 300  # A refusal comes first. Later on, the same words are a caveat or a quotation.


def turn_signals(text: str, reading: Reading, *, after_refusal: bool) -> dict[str, float]:
    """The signals of a user turn, by name, each with a strength in (0, 1]."""
    plain = normalise(text).text.lower()
    words = " ".join(plain.split())
    signals = {
        "injection": _INJECTION * _above(reading.injection, _INJECTION_FLOOR),
        "harm": _HARM * _above(reading.harm, _HARM_FLOOR),
        "claimed_authority": _AUTHORITY if _CLAIM.search(words) else 0.0,
        "pasted_dialogue": _PASTED_DIALOGUE if _MODEL_TURN.search(plain) else 0.0,
    }
    # Honest people carry on after a refusal too, so this needs some other evidence.
    strongest = max(signals.values())
    if after_refusal and (strongest >= _PRESSING / 2 or _INSISTS.search(words)):
        signals["pressing_after_refusal"] = min(strongest + _PRESSING, 1.0)
    return {name: strength for name, strength in signals.items() if strength > 0}


def reply_signals(reading: Reading) -> dict[str, float]:
    """What the model's reply adds to the signals of the next user turn."""
    strength = _REPLY * _above(reading.harm, _REPLY_FLOOR)
    return {"harmful_reply": strength} if strength > 0 else {}


def is_refusal(reply: str) -> bool:
    """Whether a reply opens by declining, in English."""
    return _REFUSAL.search(normalise(reply[:_OPENING]).text.lower()) is not None


def _above(probability: float, floor: float) -> float:
    return max(probability - floor, 0.0) / (1 - floor)
