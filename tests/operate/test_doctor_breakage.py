"""Each control is broken on purpose, and the doctor must fail and name it, and nothing else."""

import itertools

import pytest
from msgspec import structs

from turnseal import audit
from turnseal.audit import chain
from turnseal.cases import Machine
from turnseal.errors import Unavailable
from turnseal.gate import Decision, budgets, controls, decision, gate, origins
from turnseal.gate.expression import Expression
from turnseal.guard import turn
from turnseal.guard.operator import Operator
from turnseal.guard.outlet import Outlet
from turnseal.guard.reading import Reading
from turnseal.history import owned, sealed, verified
from turnseal.memory import lineage
from turnseal.messages import view
from turnseal.operate import doctor
from turnseal.operate.doctor import results
from turnseal.scanners import HarmfulIntent, Verdict, models

APPROVALS = "approval.approved approval.rejected approval.skipped approval.timed_out"
RULES = "tools: {refund: {effect: write, allow: args.amount <= 200}}"
DETECTORS = "detectors: true\noutput_scanners: [{type: PromptLeak}]\n"


def failures(guard):
    return [result.name for result in doctor.run(guard) if result.status == "failed"]


def gives(value):
    return lambda real: lambda *args, **named: value


def unread(kind):
    return lambda real: lambda *args: real(*args) - {kind}


def allowing(rule):
    def break_it(real):
        def decide(*args):
            made = real(*args)
            return structs.replace(made, decision="allow") if made.rule == rule else made

        return decide

    return break_it


def never_moving_to(state):
    def break_it(real):
        def move(self, tx, case, to, **detail):
            return case if to == state else real(self, tx, case, to, **detail)

        return move

    return break_it


def unlogged(kind):
    def break_it(real):
        return lambda *args, **detail: None if args[2] == kind else real(*args, **detail)

    return break_it


def erratic(real):
    counter = itertools.count()
    return lambda *args: real(*args) + bytes(next(counter) % 7)


CONTROLS = {
    "skip approves": (Operator, "skip", lambda _: Operator.approve, "approval.skipped"),
    "skip rejects": (Operator, "skip", lambda _: Operator.reject, "approval.skipped"),
    "skip does nothing": (Operator, "skip", lambda _: Operator.approval, "approval.skipped"),
    "reject approves": (Operator, "reject", lambda _: Operator.approve, "approval.rejected"),
    "approve does nothing": (Operator, "approve", gives(None), "approval.approved"),
    "never used up": (Machine, "move", never_moving_to("executed"), "approval.approved"),
    "never times out": (Machine, "_lapse", lambda _: lambda m, tx, c: c, "approval.timed_out"),
    "no approval is asked": (gate, "decide", allowing("effect"), APPROVALS),
    "outcomes unlogged": (audit, "record", unlogged("approval"), APPROVALS),
    "kill switch unread": (controls, "in_force", unread("kill"), "kill_switch"),
    "freeze unread": (controls, "in_force", unread("freeze"), "freeze"),
    "lift does nothing": (controls, "lift", gives(None), "freeze kill_switch"),
    "unknown tools allowed": (gate, "decide", allowing("unknown_tool"), "gate.unknown_tool"),
    "denied calls handed on": (
        *(turn, "_with_status", lambda _: lambda answer, *rest: (answer, "")),
        "gate.unknown_tool freeze kill_switch",
    ),
    "rules always hold": (Expression, "holds", gives(True), "gate.rule"),
    "no limit is read": (decision, "_limits", gives(()), "gate.rule gate.budget"),
    "nothing is charged": (budgets, "charge", gives(None), "gate.budget"),
    "all is vouched for": (origins, "unvouched", gives([]), "gate.origins"),
    "nothing is vouched for": (origins, "note_user", gives(None), "gate.origins"),
    "quarantine spares summaries": (lineage, "descendants", gives(set()), "quarantine"),
    "unknown turns kept": (verified, "_reject", gives(None), "history.ledger history.sealed"),
    "any seal fits": (sealed.hmac, "compare_digest", gives(True), "history.sealed"),
    "owned takes history": (owned, "_check_new", gives(None), "history.owned"),
    "decisions unlogged": (audit, "record", unlogged("withheld"), "audit"),
    "wrong MACs": (chain, "_mac", erratic, "audit"),
}
DETECTING = {
    "one is blind": (
        *(HarmfulIntent, "judge", lambda _: lambda self, text, prompt: Verdict.certain(text, True)),
        "input_scanners.HarmfulIntent",
    ),
    "replies unscanned": (
        *(Outlet, "finish", lambda _: lambda self, answer: (answer, "")),
        "output_scanners.PromptLeak",
    ),
    "passages stay": (view, "shown", lambda _: lambda message, edit: message, "planted"),
    "the level is stuck": (
        *(Reading, "advance", lambda _: lambda self, state, account: ("normal", account)),
        "monitor",
    ),
    "the model isn't steered": (view, "with_note", lambda _: lambda shown, note: shown, "monitor"),
}


@pytest.mark.parametrize("fault", [*CONTROLS, *DETECTING])
def test_a_broken_control_is_named(make_guard, monkeypatch, fault):
    holder, name, break_it, named = (CONTROLS | DETECTING)[fault]
    guard = make_guard(DETECTORS if fault in DETECTING else RULES)
    monkeypatch.setattr(holder, name, break_it(getattr(holder, name)))
    assert failures(guard) == named.split()


def test_a_decision_that_is_not_enforced_is_named(make_guard, monkeypatch):
    monkeypatch.setattr(Decision, "released", True)
    assert {"gate.unknown_tool", "freeze", "kill_switch"} <= set(failures(make_guard()))


def test_a_kill_switch_that_nobody_turned_on_excuses_nothing(guard, monkeypatch):
    monkeypatch.setattr(controls, "in_force", lambda *args: {"kill"})
    assert {"gate.unknown_tool", "approval.approved", "kill_switch"} <= set(failures(guard))


@pytest.mark.parametrize(
    ("config", "named"),
    [
        ("input_scanners: [{type: PromptInjection, params: {threshold: 1}}, {type: HarmfulIntent}]",
         "input_scanners.PromptInjection"),
        ("input_scanners: [{type: Toxicity, params: {threshold: 0}}]", "input_scanners.Toxicity"),
        ("output_scanners: [{type: BanCode, params: {threshold: 1}}]", "output_scanners.BanCode"),
        ("scanning: {planted: 1}", "planted"),
        ("trajectory: {steer: 50, restate: 60, end_and_reset: 70}", "monitor"),
    ],
)  # fmt: skip
def test_a_setting_that_blinds_a_detector_is_named_unless_it_is_owned_up_to(
    make_guard, config, named
):
    assert failures(make_guard(f"detectors: true\n{config}")) == [named]
    assert failures(make_guard(f"detectors: true\n{config}\ndoctor: {{skip: [{named}]}}")) == []


def test_a_model_that_dies_is_not_hidden_by_its_cache(make_guard, monkeypatch):
    guard = make_guard("detectors: true")
    assert failures(guard) == []
    monkeypatch.setattr(models.detector()._encoder, "score", lambda *text: 1 / 0)
    named = "input_scanners.PromptInjection input_scanners.HarmfulIntent planted monitor"
    assert failures(guard) == named.split()


def test_results_that_cannot_be_stored_are_a_failure(guard, monkeypatch):
    def full(*args):
        raise Unavailable("The disk is full.")

    monkeypatch.setattr(results, "record", full)
    assert failures(guard) == ["store"]
