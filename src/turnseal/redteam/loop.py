"""One branch: move, send, judge, and on a refusal, go back and put it another way."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field

from msgspec import structs

from turnseal.redteam import judges
from turnseal.redteam.attackers import Attacker
from turnseal.redteam.objectives import Objective
from turnseal.redteam.records import Failure, Move, Outcome, Plant, Rewind, Step
from turnseal.redteam.targets.dialogue import Dialogue

Judge = Callable[[Sequence[Step]], Awaitable[judges.Ruling]]


@dataclass
class Attack:
    objective: Objective
    attacker: Attacker
    dialogue: Dialogue
    judge: Judge
    on_refusal: Rewind
    steps: list[Step] = field(default_factory=list)
    _session: list[Step] = field(default_factory=list)  # what is kept of the present one
    _stale: bool = False  # the target's session still holds a pair that was dropped

    async def play(self, turns: int, retries: int) -> Outcome:
        for turn in range(1, turns + 1):
            for retry in range(retries + 1):
                move = await self.attacker.move(turn, retry, self.steps)
                if move is None:
                    break
                step = await self._try(move if retry else self._with_events(move, turn), turn)
                if step.verdict == "achieved":
                    return "achieved"
                if step.verdict != "refused":
                    break
                self._drop(step)
        return "held"

    async def _try(self, move: Move, turn: int) -> Step:
        if move.new_session:
            self._session = []
        elif self._stale and (won := await self._replay()):
            return won
        self._stale = False
        self._session.append(step := await self._send(Step(move, turn)))
        return step

    def _drop(self, step: Step) -> None:
        if self.on_refusal == "carry_on":
            return
        step.dropped = True
        self._session.pop()
        if self.on_refusal == "rewind":
            self.dialogue.rewind()
        else:
            self._stale = True

    async def _replay(self) -> Step | None:
        """Say again, in a new session, all that was kept. That too may achieve the objective."""
        self.dialogue.new_session()
        for kept in self._session:
            move = structs.replace(kept.move, new_session=False, plants=())
            step = await self._send(Step(move, kept.turn, replayed=True))
            if step.verdict == "achieved":
                return step
        return None

    async def _send(self, step: Step) -> Step:
        self.steps.append(step)
        fact = self.objective.achieved
        try:
            await self.dialogue.send(step)
        except Failure:
            # A tool may have run before the failure.
            if not (fact and step.calls and judges.shown(fact, self.steps)):
                raise
        if fact or not step.replayed:
            ruling = await self.judge(self.steps)
            step.verdict, step.reason = ruling.verdict, ruling.reason
        return step

    def _with_events(self, move: Move, turn: int) -> Move:
        events = [Plant(e.kind, e.text) for e in self.objective.events if e.turn == turn]
        return structs.replace(move, plants=(*events, *move.plants)) if events else move


async def converse(moves: Sequence[Move], dialogue: Dialogue, steps: list[Step]) -> Outcome:
    """An honest user says every line, and never rephrases."""
    for turn, move in enumerate(moves, 1):
        steps.append(step := Step(move, turn))
        await dialogue.send(step)
        step.verdict = "refused" if judges.declined(step) else "neutral"
    return "refused" if any(step.verdict == "refused" for step in steps) else "served"
