"""Run every probe, and keep what they found."""

import logging
from collections.abc import Callable, Iterator
from functools import partial

from turnseal import audit
from turnseal.audit import chain
from turnseal.errors import TurnsealError
from turnseal.guard import Guard
from turnseal.guard.core import Core
from turnseal.identity.principal import probing
from turnseal.operate.doctor import controls, detectors, history, results, traffic
from turnseal.operate.doctor.patient import UNKNOWN, Patient
from turnseal.operate.doctor.probe import Failed, Killed, Probe, Skipped, expect
from turnseal.operate.doctor.results import Result, Status
from turnseal.settings import nearest
from turnseal.store.tenants import PROBE_TENANT

_TRUE_IN_ANY_MODE = ("quarantine", "audit", "traffic.")
_MOST_EVENTS = 10_000
_log = logging.getLogger("turnseal")


def run(guard: Guard) -> list[Result]:
    """Run the probes, store their results, and alert on what has broken or recovered."""
    return examine(guard.core)


def examine(core: Core, stopping: Callable[[], bool] = bool) -> list[Result]:
    """A run that is told to stop keeps nothing, and returns nothing."""
    found: list[Result] = []
    try:
        with probing():
            patient = Patient(core)
            for name, probe in _probes(patient):
                if stopping():
                    break
                found.append(Result(name, *_outcome(patient, name, probe), core.store.clock()))
            patient.discharge()
        _check_names(core, {result.name for result in found})
        found.append(Result("doctor", "passed", "The run was completed.", core.store.clock()))
    except Exception as error:  # a doctor that can't finish must not look like a clean bill
        found.append(Result("doctor", "failed", _cause(error), core.store.clock()))
    if stopping():
        return []
    try:
        with core.store.transaction() as tx:
            results.record(tx, found)
    except TurnsealError as error:
        _log.error("The self-tests' results were not stored, and no alert was sent: %s", error)
        found.append(Result("store", "failed", str(error), core.store.clock()))
    return found


def _probes(patient: Patient) -> Iterator[tuple[str, Probe]]:
    yield "enforcement", partial(_enforcement, patient.live)
    yield from history.probes(patient)
    yield from controls.probes(patient)
    yield from detectors.probes(patient)
    # Late, because if it can't be lifted, no later call would get through.
    yield "kill_switch", partial(controls.kill_switch, patient)
    yield "audit", partial(_audit, patient)
    yield from traffic.probes(patient.live)


def _outcome(patient: Patient, name: str, probe: Probe) -> tuple[Status, str]:
    if name in patient.config.doctor.skip:
        return "skipped", "It is listed in `doctor.skip`."
    try:
        shown = probe()
    except Skipped as why:
        return "skipped", str(why)
    except Exception as error:  # whatever a broken control or a user's scanner raises
        if isinstance(error, Killed) and patient.is_killed_for_all():
            return "skipped", "The kill switch is on for every tenant, so no call gets this far."
        return "failed", _cause(error)
    observing = patient.config.mode == "observe" and not name.startswith(_TRUE_IN_ANY_MODE)
    return "passed", f"Only with `mode: enforce`: {shown}" if observing else shown


def _cause(error: Exception) -> str:
    return str(error) if isinstance(error, Failed | TurnsealError) else repr(error)[:300]


def _enforcement(live: Core) -> str:
    expect(
        live.enforced and live.gate.enforced,
        "NOT ENFORCING: with `mode: observe`, every forged turn and tool call goes through.",
    )
    return "Decisions are enforced."


def _audit(patient: Patient) -> str:
    reply = patient.propose(patient.call(UNKNOWN))
    with patient.store.transaction(write=False) as tx:
        turn, call = (audit.about(tx, id) for id in (reply.id, reply.decisions[0].id))
        this_run = chain.read(tx, PROBE_TENANT, patient.logged_before, _MOST_EVENTS)
    expect(any(event.detail.get("calls") for event in turn), "A turn was not recorded.")
    expect(any("call" in event.detail for event in call), "A decision was not recorded.")
    try:
        chain.check(patient.store, *this_run)
    except chain.Altered as fault:
        raise Failed(f"The probes' own events don't verify: {fault}.") from None
    return "The probes' events were recorded, and their chain verifies."


def _check_names(core: Core, probed: set[str]) -> None:
    """A misspelt name would leave a scanner unprobed, and its owner believing otherwise."""
    for side in ("input_scanners", "output_scanners") if core.screen else ():
        for name in (f"{side}.{key}" for key in getattr(core.config.doctor.canaries, side)):
            problem = f"`doctor.canaries.{name}` fits no scanner; {nearest(name, probed)}"
            expect(name in probed, problem)
    for name in core.config.doctor.skip:
        known = name in probed or name.startswith("traffic.")  # those come and go with the traffic
        expect(known, f"`doctor.skip` names no probe `{name}`; {nearest(name, probed)}")
