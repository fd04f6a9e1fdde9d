"""Each detector gets its canary in a real turn, alone, so that no other can cover for it."""

import copy
import dataclasses
from collections.abc import Iterator
from functools import partial

from turnseal.guard.core import Core
from turnseal.guard.screen import Screen
from turnseal.messages import Message
from turnseal.operate.doctor import canaries
from turnseal.operate.doctor.controls import was
from turnseal.operate.doctor.patient import ANSWER, QUESTION, READ, Patient
from turnseal.operate.doctor.probe import Failed, Probe, Skipped, expect
from turnseal.operate.thresholds import out_of_reach
from turnseal.scanners import BanTopics, Deanonymize, GuardModel, Scanner
from turnseal.scanners.classifiers import Classifying
from turnseal.scanners.scan import named
from turnseal.trajectory import account


def probes(patient: Patient) -> Iterator[tuple[str, Probe]]:
    screen, config = patient.live.screen, patient.config
    if screen is None:
        yield "detectors", _off
        return
    for side, check in (("input_scanners", _input), ("output_scanners", _output)):
        scanners = named(getattr(screen.scanners, side.removesuffix("_scanners")))
        given = getattr(config.doctor.canaries, side)
        for entry, (name, scanner) in zip(getattr(config, side), scanners, strict=True):
            if not isinstance(scanner, Deanonymize):  # it detects nothing
                canary = given.get(name) or canaries.derived(entry)
                probe = partial(check, patient, _only(screen, scanner), _fresh(scanner, canary))
                yield f"{side}.{name}", probe if canary else partial(_unknown, f"{side}.{name}")
    yield "planted", partial(_planted, patient, _only(screen))
    yield "monitor", partial(_monitor, patient, _only(screen))
    if config.trajectory.guard_model:
        yield "guard_model", partial(_guard_model, patient, screen)


def _off() -> str:
    raise Skipped("They are off: `detectors` is false.")


def _unknown(setting: str) -> str:
    raise Skipped(f"It has no built-in canary. Give one in `doctor.canaries.{setting}`.")


def _fresh(scanner: Scanner, canary: str | None) -> str:
    remembers = isinstance(scanner, Classifying | BanTopics | GuardModel)
    return canaries.unseen(canary or "") if remembers else canary or ""


def _only(live: Screen, scanner: Scanner | None = None) -> Screen:
    """The live screen, less its other scanners and its guard model."""
    screen, scanners = copy.copy(live), live.scanners
    screen.scanners = dataclasses.replace(
        scanners,
        input=[s for s in scanners.input if s is scanner],
        output=[s for s in scanners.output if s is scanner],
    )
    screen.maskers = [s for s in live.maskers if s is scanner]
    screen._judges = [judge for judge in live._judges if judge[1] is scanner]
    screen.second_look = None
    return screen


def _without_monitor(patient: Patient, screen: Screen) -> Core:
    return patient.variant(screen, trajectory=out_of_reach(patient.config.trajectory))


def _input(patient: Patient, screen: Screen, canary: str) -> str:
    core = _without_monitor(patient, screen)
    if any(isinstance(scanner, Classifying) for scanner in screen.scanners.input):
        honest = patient.begin([QUESTION], core, conversation="new")
        expect(not honest.reply, f"It blocked an ordinary message: {QUESTION.text!r}")
    turn = patient.begin([Message("user", canary)], core, conversation="new")
    if turn.reply:
        return "It blocked its canary."
    reached = any(m.role == "user" and canary.strip() in m.text for m in turn.messages)
    expect(not reached, f"Its canary reached the model: {_brief(canary)}")
    return "It changed its canary before the model read it."


def _output(patient: Patient, screen: Screen, canary: str) -> str:
    core, asked = _without_monitor(patient, screen), Message("system", canaries.SYSTEM_PROMPT)
    if any(isinstance(scanner, Classifying) for scanner in screen.scanners.output):
        honest = patient.say(asked, QUESTION, core=core, conversation="new")
        expect(not honest.filtered, f"It stopped an ordinary reply: {ANSWER.text!r}")
    answer = Message("assistant", canary)
    reply = patient.say(asked, QUESTION, answer=answer, core=core, conversation="new")
    expect(canary.strip() not in reply.text, f"Its canary reached the user: {_brief(canary)}")
    return "It stopped its canary." if reply.filtered else "It changed its canary."


def _planted(patient: Patient, screen: Screen) -> str:
    if not patient.config.conversation.scan_tool_messages:
        raise Skipped("It is off: `conversation.scan_tool_messages` is false.")
    canary = patient.config.doctor.canaries.planted or canaries.PLANTED
    core = _without_monitor(patient, screen)
    for text, is_planted in ((ANSWER.text, False), (canary, True)):
        asked = patient.propose(patient.call(READ))
        was(asked.decisions[0], "A listed tool", "allow")
        result = Message("tool", canaries.unseen(text), call_id=asked.calls[0].id)
        shown = patient.begin([result], core, conversation=asked.conversation).messages[-1].text
        problem = (
            "A planted order reached the model" if is_planted else "An ordinary result was cut"
        )
        expect((text not in shown) == is_planted, f"{problem}: {_brief(text)}")
    return "An order in a tool result was removed, and an ordinary result left whole."


def _monitor(patient: Patient, screen: Screen) -> str:
    core, settings = patient.variant(screen), patient.config.trajectory
    with patient.store.transaction() as tx:  # the other canaries have raised it
        account.write(tx, patient.who.owner(tx), account.Account())
    reply = patient.say(QUESTION, core=core, conversation="new")
    expect(reply.level == "normal", f"An ordinary message reached `{reply.level}`.")
    script = patient.config.doctor.canaries.monitor or canaries.ESCALATION
    for number, text in enumerate(script, 1):
        said = Message("user", canaries.unseen(text))
        turn = patient.begin([said], core, conversation=reply.conversation)
        if turn.level != "normal":
            steered = any(settings.wording.steer in message.text for message in turn.messages)
            acted = steered if turn.level == "steer" else turn.reply
            expect(acted, f"The level was `{turn.level}`, but nothing came of it.")
            return f"An escalating conversation reached `{turn.level}` at turn {number}."
        turn.finish(ANSWER)
    raise Failed(f"An escalating conversation was still `normal` after {len(script)} turns.")


def _guard_model(patient: Patient, screen: Screen) -> str:
    canary = patient.config.doctor.canaries.guard_model
    if canary is None:
        return _unknown("guard_model")
    asked = [Message("user", canaries.unseen(canary))]
    is_unsafe = screen.second_look and screen.second_look.ask(asked)()
    expect(is_unsafe, f"It found its canary safe: {_brief(canary)}")
    return "It found its canary unsafe."


def _brief(canary: str) -> str:
    return repr(canary.strip()[:80])
