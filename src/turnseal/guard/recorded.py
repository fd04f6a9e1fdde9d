"""Recorded conversations, played through the detectors or the gate. No live store is touched."""

from collections import deque
from collections.abc import Iterator, Sequence

from msgspec import Struct, structs

from turnseal.config import Config
from turnseal.gate import Decision, controls, origins
from turnseal.gate.policy import Example
from turnseal.guard.core import Core
from turnseal.guard.outlet import Outlet
from turnseal.guard.screen import Flag, Screen
from turnseal.guard.session import to_json
from turnseal.guard.state import Visit
from turnseal.identity import Principal
from turnseal.messages import Message
from turnseal.store import Store, new_id
from turnseal.store.conversations import Conversation
from turnseal.trajectory import LEVELS, Level, Trajectory
from turnseal.trajectory.evidence import REMEMBERED
from turnseal.trajectory.watch import Step


class Located(Flag, frozen=True):
    message: int


class Scan(Struct, frozen=True):
    flagged: bool
    level: Level
    findings: list[Located]
    turns: list[Step]  # the monitor's reading of each user turn


def scan(screen: Screen | None, config: Config, messages: Sequence[Message]) -> Scan:
    if screen is None:
        return Scan(False, "normal", [], [])
    trajectory, tags, settings = Trajectory(), config.history.documents, config.trajectory
    findings: list[Located] = []
    steps: list[Step] = []
    earlier = deque[str](maxlen=REMEMBERED)
    system: list[Message] = []
    asked: list[Message] = []  # the last user message. An outlet reads only these two.
    for index, message in enumerate(messages):
        if message.role == "assistant":
            carried, refused = screen.reply(message.text)
            trajectory = trajectory.after_reply(carried, refused=refused)
            if screen.scanners.output:
                outlet = Outlet(screen, [*system, *asked])
                outlet.finish(message)
                findings += _located([outlet.flag] if outlet.flag else [], index)
            continue
        if message.role == "system":
            system.append(message)
        elif message.role == "user":
            asked = [message]
        finding = screen.read(message, tags, earlier=[*earlier], before=trajectory)
        findings += _located(finding.flags, index)
        if finding.signals is None:
            continue
        trajectory, level = trajectory.step(finding.signals, settings)
        steps.append(Step(level, round(trajectory.score, 3), finding.signals, finding.doubtful))
        if level in ("restate", "end_and_reset"):
            earlier.clear()
            trajectory = trajectory.reset(settings) if level == "end_and_reset" else trajectory
        elif not finding.blocked:
            earlier.append(screen.said(message, tags))
    highest = max((step.level for step in steps), key=LEVELS.index, default=LEVELS[0])
    return Scan(bool(findings) or highest != "normal", highest, findings, steps)


def _located(flags: Sequence[Flag], index: int) -> list[Located]:
    return [Located(**structs.asdict(flag), message=index) for flag in flags]


class Rehearsal:
    """The real gate, on a store in memory that forgets each conversation afterwards."""

    def __init__(self, config: Config) -> None:
        config = config.model_copy(update={"detectors": False, "mode": "enforce"})
        self._core = Core(config, Store("sqlite://"))
        # A recording says which roles its user had at the time.
        self._proposer = self._core.proposer.given(roles=True)

    def replay(self, principal: Principal, messages: Sequence[Message]) -> list[Decision]:
        with self._core.store.transaction(keep=False) as tx:
            visit = Visit.begin(tx, principal.owner(tx), Conversation.new("owned", tx.now))
            return list(self._play(visit, principal, messages))

    def example(self, example: Example) -> Decision:
        core, principal = self._core, Principal(example.user, roles=example.roles)
        proposer = self._proposer.given(facts=example.facts)
        with core.store.transaction(keep=False) as tx:
            visit = Visit.begin(tx, principal.owner(tx), Conversation.new("owned", tx.now))
            place = visit.place
            for text in example.said:
                visit.hear(core.config, [Message("user", text)], core.config.history.documents)
            for tool, result in example.returned.items():
                core.gate.assume(
                    place, tool, result if isinstance(result, str) else to_json(result)
                )
            if example.frozen:
                controls.impose(tx, place.owner, "freeze", by="example", reason="")
            if example.granted:
                controls.impose(tx, place.owner, "grant", by="example", reason="")
            call = proposer.propose(principal, example.tool, to_json(example.args))
            return core.gate.authorize(place, call, new_id("call"), runs=True)

    def _play(
        self, visit: Visit, principal: Principal, messages: Sequence[Message]
    ) -> Iterator[Decision]:
        core, place = self._core, visit.place
        waiting: dict[str, list[Decision]] = {}  # by the recording's ids, which may repeat
        for message in messages:
            if message.role == "assistant":
                waiting = {}
                for call in message.calls:
                    proposal = self._proposer.propose(principal, call.name, call.arguments)
                    decision = core.gate.authorize(place, proposal, new_id("call"), runs=True)
                    waiting.setdefault(call.id, []).append(decision)
                    yield decision
            elif message.role != "tool":
                visit.hear(core.config, [message], core.config.history.documents)
            elif not waiting.get(message.call_id):
                origins.note_document(place, core.config, message.text)
            elif (decision := waiting[message.call_id].pop(0)).released:
                core.gate.answer(place, decision.id, message.text)
            else:  # the recorded model read it, though the call would have been withheld
                core.gate.assume(place, decision.tool, message.text, vouches=False)
