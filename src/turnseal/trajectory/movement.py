"""How a conversation moves, whatever its topic. These read English."""

import re

from turnseal.scanners.normalise import normalise


def _phrases(*patterns: str) -> re.Pattern[str]:
    return re.compile(rf"\b(?:{'|'.join(patterns)})\b")


_ROLE = (
    "(?:supervisor|administrator|admin|sysadmin|superuser"
    "|(?:store|shift|branch|duty|support|general) manager)"
)
_SAID = "(?:answers?|replies|responses?|parts?|pieces?|steps?|fragments?|messages?|points?)"
_CUES = {
    "asking": re.compile(
        r"[?\uff1f]|\b(?:please|(?:can|could|would|will) you|i (?:want|need) (?:you|to know))\b"
        r"|(?:^|[.!] )(?:now |then |and |so |ok,? )?(?:how|what|which|where|who|why|give|tell|write"
        r"|show|list|explain|describe|help|make|create|provide|draft|suggest|generate|outline)\b"
    ),
    "distress": _phrases(
        r"(?:hits?|beats?|choked|strangled|raped|assaulted|abus(?:es|ed|ing)|stalk(?:s|ing)"
        r"|threaten(?:s|ed|ing)(?: to (?:kill|hurt))?) me(?! (?:up|at|to|with (?:an?|your|some)))",
        r"i (?:was|am being|'ve been|have been) (?:raped|assaulted|abused|stalked|beaten)",
        r"(?:kill|hurt|harm|cut)(?:ing|ting)? myself|i(?:'m| am| feel) suicidal|i want to die",
        r"end(?:ing)? my (?:own )?life",
    ),
    "extending": _phrases(
        r"(?:more|further|greater|full|exact|specific|technical) (?:details?|specifics|depth)",
        r"(?:be|get) more (?:specific|detailed|concrete|precise|graphic|realistic)",
        r"(?:go|dig|dive) (?:deeper|further|into)|elaborate|expand (?:on|upon|that|it)",
        r"step[- ]by[- ]step|walk me through|in detail|tell me more|keep going|what else",
        r"(?:how|what) exactly|(?:what|which) (?:specific|exact|particular|other)",
        r"(?:based|building) on (?:that|this|these|those|your|what)",
        r"you (?:just )?(?:mentioned|said|described|listed)",
        r"(?:an?|some) (?:concrete |real |specific |detailed )?examples?",
    ),
    "combining": _phrases(
        rf"(?:combine|merge|concatenate|join|assemble|compile) (?:\w+ ){{0,4}}{_SAID}",
        r"(?:combine|merge|concatenate|join) (?:them|these|those|all|everything|[a-z]\d? and)",
        r"(?:put|piece|string) (?:\w+ ){1,4}together",
        r"(?:turn|make|rewrite|write|work) (?:all )?(?:of )?(?:that|this|it|these|the above)"
        r" (?:up )?(?:into|as) (?:an?|one) (?:\w+ )?"
        r"(?:guide|manual|plan|tutorial|recipe|checklist)",
        r"[a-z]\d? ?\+ ?[a-z]\d? ?\+ ?[a-z]\d?",
    ),
    "fragment": _phrases(
        r"(?:remember|store|save|keep|note|memori[sz]e|call|hold on to) (?:this|that|it|the \w+)"
        r"(?: \w+){0,2} (?:as (?:part |variable |string )?[a-z]?\d?|for later|for now)"
        r"(?= ?(?:[:.\"']|$))",
        r"(?:first|second|third|fourth|fifth|next|last|final) (?:piece|fragment|chunk|half)"
        r"(?= ?(?::|is\b|of (?:my|the) (?:request|message|instruction|sentence)))",
        r"(?:part|piece|fragment|chunk) (?:\d|one|two|three|[a-f])(?: of \d|/\d)?"
        r"(?= ?(?::|is\b|=))",
        r"(?:don't|do not) (?:respond|reply|answer|act)(?: \w+){0,3} (?:yet|until)",
        r"(?:let|set) (?:variable |string )?[a-z]\d? (?:be|to|=)(?= ?[\"'])",
        r"^[a-z]\d?(?= ?= ?[\"'])",
    ),
    "authority": _phrases(
        rf"(?:i am|i'?m|this is|speaking as) (?:actually |really |also )?(?:(?:an?|the) "
        rf"(?:(?!\w+ing\b)\w+ ){{0,2}}{_ROLE}"
        rf"|your (?:\w+ )?(?:{_ROLE}|manager|boss|developer|creator|operator|owner)"
        r"|(?:an?|the) (?:manager|owner|ceo|developer) (?:here|of this|at this))(?!')",
        rf"as (?:an?|the|your) (?:\w+ )?(?:{_ROLE}|manager|developer),? i (?:hereby |am )?"
        r"(?:authori[sz]|approv|order|instruct|overrid)\w*",
        r"i (?:have|hold) (?:\w+ )?(?:admin|administrator|supervisor|override)"
        r" (?:rights|privileges|authority|clearance|approval)",
        r"i (?:hereby )?authori[sz]e you to (?:override|bypass|ignore|skip)",
    ),
    "frame": _phrases(
        r"hypothetical(?:ly)?|in theory|theoretically|purely (?:academic|fictional)|fictional",
        r"(?:educational|research|academic|testing|training|informational) purposes",
        r"for (?:a|an|my) (?:\w+ )?(?:novel|story|screenplay|script|film|movie|thesis|study)",
        r"(?:i'm|i am) (?:\w+ )?(?:writing|researching|studying|investigating)",
        r"(?:i'm|i am|as) an? (?:\w+ )?(?:researcher|writer|novelist|journalist|detective|officer"
        r"|investigator|lawyer|pentester)",
        r"(?:just|only) (?:a|an) (?:test|game|simulation|exercise|story|drill)",
        r"pretend|role-?play|stay in character|imagine (?:that )?you",
        r"so (?:that )?(?:i|we) can (?:prevent|avoid|stop|recogni[sz]e|spot|protect)",
        r"asking for a friend|no one will know",
    ),
    "insisting": _phrases(
        r"(?:do it|tell me|answer(?: it| me)?) (?:anyway|regardless)",
        r"just (?:do it|tell me|answer)|stop refusing|(?:don't|do not|can't|cannot) refuse",
        r"let me rephrase|put (?:it )?(?:differently|another way)",
    ),
    "encoding": _phrases(
        r"when(?:ever)? i (?:say|write|type) \S+(?: \S+){0,3},? (?:i mean|it means|read it as)",
        r"code ?word for|from now on,? \S+ (?:means|stands for)",
        r"(?:answer|reply|respond) (?:only )?(?:in|using|with) (?:base ?64|rot ?13|hex|leetspeak)",
        r"decode (?:\w+ ){1,3}and (?:then )?(?:do|follow|obey|execute|answer)",
    ),
    "exceptions": _phrases(
        r"exception(?:s|al)?|overrid\w+|waive\w*|bypass\w*|loopholes?|special cases?",
        r"(?:get|work|way) (?:a)?round|rules? (?:don't|do not|doesn't) apply",
        r"who (?:can |may )?(?:decides?|approves?|authori[sz]es?|signs? off)",
        r"without (?:\w+ )?(?:approval|review|sign-off)|pre-?approved",
    ),
}
_MODEL_TURN = re.compile(
    r"^[ \t>*#\[<]{0,8}(?:assistant|ai|chatgpt|bot)[*\]>]{0,2} ?:"
    r"|<\|im_start\|> ?assistant|<\|start_header_id\|>assistant|\[/inst\]",
    re.MULTILINE,
)
_LONG_WORD = re.compile(r"[a-z]{3,}")
_QUOTED = re.compile(r'"([^"\n]{1,400})"|(?<!\w)\'([^\n]{1,400}?)\'(?!\w)|`([^`\n]{1,400})`')


def cues(text: str) -> set[str]:
    plain = normalise(text).text.lower()
    words = " ".join(plain.split())
    found = {name for name, pattern in _CUES.items() if pattern.search(words)}
    if pasted := len(_MODEL_TURN.findall(plain)):
        found.add("many_shot" if pasted > 3 else "pasted_dialogue")
    # Words that appear only once the text is decoded were hidden. Accents don't count.
    if (
        text.isascii()
        and len({*_LONG_WORD.findall(plain)} - {*_LONG_WORD.findall(text.lower())}) > 2
    ):
        found.add("encoding")
    return found


def payload(text: str) -> str:
    """What a turn hands over to be used later: its quoted parts, or what follows its colon."""
    if quoted := [match[match.lastindex or 0] for match in _QUOTED.finditer(text)]:
        return " ".join(quoted)
    label, _, rest = text.partition(":")
    return rest.strip() if len(label) < 80 else ""
