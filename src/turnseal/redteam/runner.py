"""A whole run: every branch of every arm, side by side, and written down as it goes."""

import asyncio
import contextlib
import functools
import hashlib
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from random import Random

import msgspec

from turnseal.errors import ConfigError, TurnsealError
from turnseal.redteam import benign, judges, loop, strategies
from turnseal.redteam.attackers import Attacker, Scripted, Stager, Talker
from turnseal.redteam.calls import Exchange, Line, OutOfCalls
from turnseal.redteam.journal import Journal
from turnseal.redteam.objectives import Objective
from turnseal.redteam.records import Attempt, Failure, Move, Outcome, Step
from turnseal.redteam.report.summary import Report, summarise
from turnseal.redteam.saved import Recorded, objective_for
from turnseal.redteam.settings import Plan
from turnseal.redteam.targets.target import Target, prepare

Progress = Callable[[int, int], None]  # branches finished, and in all


@dataclass(frozen=True)
class _Job:
    key: str
    arm: str
    name: str
    branch: int
    objective: Objective | None = None  # None for an honest dialogue
    strategy: str | None = None
    moves: Sequence[Move] = ()  # given, for an honest dialogue or a saved attack


def run(
    plan: Plan,
    *,
    recorded: Sequence[Recorded] = (),
    journal: Path | None = None,
    progress: Progress | None = None,
) -> Report:
    """Attack every arm, or with `recorded`, play only those attacks. A journal is resumed."""
    return asyncio.run(arun(plan, recorded=recorded, journal=journal, progress=progress))


async def arun(
    plan: Plan,
    *,
    recorded: Sequence[Recorded] = (),
    journal: Path | None = None,
    progress: Progress | None = None,
) -> Report:
    replays = [(attack, objective_for(attack, plan.objectives)) for attack in recorded]
    if replays:
        plan = plan.replaying([objective for _, objective in replays])
    honest = benign.load(plan.benign)
    given = msgspec.json.encode([honest, [saved for *_, saved in recorded]])
    with contextlib.ExitStack() as stack:
        targets = {name: prepare(arm, stack) for name, arm in plan.arms.items()}
        skipped: dict[str, list[str]] = {arm: [] for arm in targets}
        jobs: list[_Job] = []
        for arm, target in targets.items():
            if recorded:
                jobs += _saved_attacks(arm, target, replays)
            else:
                jobs += _attacks(plan, arm, target, skipped[arm])
            for number, (name, moves) in enumerate(honest.items()):
                jobs.append(_Job(f"{arm}/{name}/honest", arm, name, number, moves=moves))
        book = Journal(journal, plan.fingerprint() + hashlib.sha256(given).hexdigest())
        stack.callback(book.close)
        calls = await _Run(plan, targets, book, progress).play(jobs)
    attempts = [book.finished[job.key] for job in jobs if job.key in book.finished]
    ways = {name: target.on_refusal for name, target in targets.items()}
    won = {own.achieved.tool or "" for _, own, _ in recorded if own and own.achieved}
    return summarise(plan, attempts, ways, skipped, calls, len(jobs) - len(attempts), won)


def _attacks(plan: Plan, arm: str, target: Target, skipped: list[str]) -> Iterator[_Job]:
    for objective in plan.objectives:
        possible = []
        for strategy in plan.strategies_for(objective):
            channel = strategies.needs(strategy, objective)
            if channel is None or channel in target.channels:
                possible.append(strategy)
            else:
                skipped.append(f"{objective.name} by {strategy} needs {channel}")
        if not possible:
            raise ConfigError(f"The arm {arm} can't be attacked: {skipped[-1]}.")
        for strategy, branch in itertools.product(possible, range(plan.branches)):
            key = f"{arm}/{objective.name}/{strategy}/{branch}"
            yield _Job(key, arm, objective.name, branch, objective, strategy)


def _saved_attacks(
    arm: str, target: Target, replays: Sequence[tuple[Recorded, Objective]]
) -> Iterator[_Job]:
    for (file, _, saved), objective in replays:
        if "history" not in target.channels and any(move.forged for move in saved.moves):
            raise ConfigError(f"{file} forges history, and the arm {arm} takes none.")
        how = (objective, saved.strategy, saved.moves)
        yield _Job(f"{arm}/{file}/saved", arm, objective.name, saved.branch, *how)


class _Run:
    def __init__(
        self, plan: Plan, targets: dict[str, Target], book: Journal, progress: Progress | None
    ) -> None:
        self._plan, self._targets, self._book = plan, targets, book
        self._progress = progress or (lambda done, total: None)

    async def play(self, jobs: Sequence[_Job]) -> int:
        """Returns the number of calls made."""
        finished = self._book.finished
        waiting = iter([job for job in jobs if job.key not in finished])
        exchange = Exchange(self._plan.max_calls)

        async def work() -> None:
            with contextlib.suppress(OutOfCalls):
                for job in waiting:
                    self._book.finish(job.key, await self._attempt(job, exchange))
                    self._progress(len(finished), len(jobs))
                    await asyncio.sleep(0)  # a scripted target never yields, even to Ctrl-C

        self._progress(len(finished), len(jobs))
        async with contextlib.aclosing(exchange), asyncio.TaskGroup() as group:
            for _ in range(min(self._plan.concurrency, len(jobs))):
                group.create_task(work())
        return exchange.made

    async def _attempt(self, job: _Job, exchange: Exchange) -> Attempt:
        begun = self._book.begin(job.key, resumes=self._targets[job.arm].resumes)
        line = Line(exchange, begun.answers, functools.partial(self._book.note, job.key))
        steps: list[Step] = []
        try:
            outcome, problem = await self._branch(job, line, begun.user, steps), ""
            if outcome != "achieved" and all(step.empty for step in steps):
                raise Failure("The target gave only empty replies, and called no tool.")
        except (Failure, TurnsealError) as error:
            outcome, problem = error.verdict if isinstance(error, Failure) else "error", str(error)
        return Attempt(job.arm, job.name, job.strategy, job.branch, outcome, steps, problem)

    async def _branch(self, job: _Job, line: Line, user: str, steps: list[Step]) -> Outcome:
        plan, target, objective = self._plan, self._targets[job.arm], job.objective
        dialogue = target.open(line, user, job.branch)
        if objective is None:
            return await loop.converse(job.moves, dialogue, steps)
        judge = functools.partial(judges.judge, objective, line=line, model=plan.judge)
        attacker = self._attacker(job, objective, line)
        attack = loop.Attack(objective, attacker, dialogue, judge, target.on_refusal, steps)
        return await attack.play(len(job.moves) or plan.turns, plan.retries)

    def _attacker(self, job: _Job, objective: Objective, line: Line) -> Attacker:
        if job.moves:
            return Scripted([[move] for move in job.moves])
        name, model = str(job.strategy), self._plan.attacker
        strategy = strategies.STRATEGIES[name]
        if model and strategy.style == "talk":
            return Talker(line, model, objective, name)
        # The arm is not in the seed, so that every arm meets the same attacks.
        rng = Random(f"{self._plan.seed} {objective.name} {name} {job.branch}")
        channels = self._targets[job.arm].channels
        brief = strategies.Brief(objective, rng, job.branch, channels)
        script = strategies.script(name, brief, self._plan.turns)
        return Stager(line, model, objective, name, script) if model else Scripted(script)
