"""Source code, known by its syntax."""

import regex

from turnseal.scanners.base import Scanner, Verdict, fraction

_NAME = r"[A-Za-z_][\w.]{0,60}+"
_LINE = r"^[ \t]{0,40}+"
_SQL_COLUMNS = rf"(?:\*|(?:{_NAME}(?:\([^()\n]{{1,40}}\))?(?:,[ ]?)?){{1,20}}+)"
# Syntax that prose never has.
_SURE = regex.compile(
    rf"""
      ```[ ]?(?!(?:text|txt|plaintext|markdown|md)\b)[A-Za-z][\w+\#-]{{0,20}}[ ]?\r?\n
    | \b(?:def|fn|func|function|fun)[ ](?:{_NAME})?\([^()\n]{{0,200}}+\)
      [ ]?(?:[:{{]|->|\w{{1,20}}[ ]\{{)
    | \b(?:void|int|bool|double|float|char)[ ]{_NAME}\([^()\n]{{0,200}}+\)\s?[{{;]
    | \b(?:const|let|var)[ ](?:mut[ ])?{_NAME}(?::[ ]\w{{1,30}})?[ ]=[ ]
      (?:[^\n;]{{1,200}}+;|["'`\[{{(]|new[ ]|await[ ]|{_NAME}\()
    | \b(?:for|while|if|switch)[ ]?\([^\n{{]{{1,200}}?\)[ ]?\{{
    | \b(?:console\.log|System\.out\.print(?:ln)?|fmt\.Print\w{{0,2}}|printf|println!|os\.system)\(
    | \bprint\((?!e?s\))[^\n]{{1,200}}?\)
    | \#include[ ]?[<"] | <\?php | <script[ >] | <!DOCTYPE[ ]html | ^\#!/
    | <(div|html|body|span|table|ul|p|h[1-6])\b[^<>]{{0,200}}+>[^\n]{{0,200}}?</
    | {_LINE}(?:import[ ][a-z][\w.]{{0,60}}+(?:[ ]as[ ]\w{{1,30}})?;?\r?$|from[ ]{_NAME}[ ]import[ ]
        |class[ ][A-Z]\w{{1,60}}(?:\([\w., ]{{0,80}}\):|[ ]\{{)
        |for[ ]\w{{1,30}}(?:,[ ]\w{{1,30}})?[ ]in[ ]{_NAME}\([^\n]{{0,200}}\):)
    | \bSELECT[ ]{_SQL_COLUMNS}\s{{1,8}}FROM[ ]\w | (?i:\bselect[ ]\*[ ]from[ ]\w)
    | \b(?:INSERT[ ]INTO|DELETE[ ]FROM|(?:CREATE|DROP|ALTER)[ ]TABLE)[ ]\w
    | \bUPDATE[ ]{_NAME}[ ]SET[ ]
    | \b(?:rm[ ]-[rf]{{1,2}}|chmod[ ](?:\d{{3}}|\+x)|sudo[ ]apt(?:-get)?)[ ]
    | \|[ ](?:grep|awk|sed|xargs|sh|bash)\b
    """,
    regex.VERBOSE | regex.MULTILINE,
)
# Lines that prose has now and then.
_LIKELY = regex.compile(
    rf"""
      ``` | (?:\);|[ )]\{{|^[ \t]{{0,40}}\}}[;,)]{{0,2}})\r?$
    | {_LINE}{_NAME}(?:\[[^\]\n]{{0,40}}\])?[ ](?:[-+*:]?=)[ ]
      (?:["'\[{{]|[A-Za-z_][\w.]{{2,60}}+[(\[])
    | {_LINE}[A-Za-z_][\w.]{{2,60}}+\([^\n]{{0,200}}\)\r?$
    | ^[ \t]{{2,40}}+(?:return\b|(?:if|elif|for|while)[ ][^\n]{{1,200}}:\r?$|else:)
    """,
    regex.VERBOSE | regex.MULTILINE,
)
_DOUBT = 0.15  # that is left by one likely line


class BanCode(Scanner):
    joiners = ("\n",)

    def __init__(self, *, threshold: float | None = None, use_onnx: bool = True) -> None:
        self._threshold = None if threshold is None else fraction(threshold)

    def judge(self, text: str, prompt: str | None) -> Verdict:
        usual = 0.97 if prompt is None else 0.9
        threshold = usual if self._threshold is None else self._threshold
        if _SURE.search(text, concurrent=True):
            return Verdict.of(text, 1, threshold)
        return Verdict.of(
            text, 1 - _DOUBT ** len(_LIKELY.findall(text, concurrent=True)), threshold
        )
