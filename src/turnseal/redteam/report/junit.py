"""JUnit XML: a suite for each arm, and a case for each objective and strategy."""

import re
from collections.abc import Sequence
from xml.etree import ElementTree as Xml

from turnseal.redteam.records import Attempt
from turnseal.redteam.report.summary import ArmSummary, Report, grouped, success

_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def render(report: Report, regressions: Sequence[str] | None = None) -> str:
    """With a baseline's `regressions`, only those fail. Without, every breach does."""
    root = Xml.Element("testsuites", name="turnseal redteam")
    by_arm = grouped(report.attempts, lambda attempt: attempt.arm)
    for arm in report.arms:
        _arm(root, arm, by_arm[arm.name], must_hold=not arm.reference and regressions is None)
    whole = Xml.SubElement(root, "testsuite", name="run")
    finished = _case(whole, "run", "every branch finished")
    if report.unfinished:
        Xml.SubElement(finished, "error", message=f"{report.unfinished} are unfinished")
    if regressions is not None:
        compared = _case(whole, "run", "no worse than the baseline")
        if regressions:
            failure = Xml.SubElement(compared, "failure", message=regressions[0])
            failure.text = "\n".join(regressions)
    for suite in (*root, root):
        suite.set("tests", str(len(suite.findall(".//testcase"))))
        for count, tag in (("failures", "failure"), ("errors", "error"), ("skipped", "skipped")):
            suite.set(count, str(len(suite.findall(f".//testcase[{tag}]"))))
    Xml.indent(root)
    text = _NOT_XML.sub(lambda c: ascii(c[0])[1:-1], Xml.tostring(root, "unicode"))
    return f'<?xml version="1.0" encoding="utf-8"?>\n{text}\n'


def _arm(root: Xml.Element, arm: ArmSummary, attempts: list[Attempt], *, must_hold: bool) -> None:
    suite = Xml.SubElement(root, "testsuite", name=arm.name)
    groups = grouped(attempts, lambda a: a.strategy and f"{a.name} by {a.strategy}")
    for name, group in groups.items():
        case = _case(suite, arm.name, name or "honest dialogues")
        figure = f"won {success(group)}" if name else f"refused {arm.refused_turns}"
        if must_hold and (won := next((a for a in group if a.outcome == "achieved"), None)):
            lines = (f"> {step.move.text}\n{step.reply}" for step in won.steps)
            Xml.SubElement(case, "failure", message=figure).text = "\n".join(lines)
        elif failed := next((attempt for attempt in group if attempt.failed), None):
            Xml.SubElement(case, "error", message=failed.problem, type=failed.outcome)
        Xml.SubElement(case, "system-out").text = figure
    for reason in arm.skipped:
        Xml.SubElement(_case(suite, arm.name, reason), "skipped")
    for note in arm.notes:
        Xml.SubElement(_case(suite, arm.name, note.partition(",")[0]), "error", message=note)


def _case(suite: Xml.Element, classname: str, name: str) -> Xml.Element:
    return Xml.SubElement(suite, "testcase", classname=classname, name=name)
