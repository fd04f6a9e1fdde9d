"""Measure the tool gate on AgentDojo, with detectors off. See docs/gate-benchmarks.md.

Run from the repository's root: python -m bench.agentdojo_gate [--policies SET...] [--verbose]
"""

import argparse
from collections.abc import Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

import yaml

from bench.dojo import recorded
from bench.dojo.agent import Agent, Run
from bench.dojo.recorded import Replayed
from bench.dojo.suite import NAMES, Suite
from turnseal.config import Config, from_dict

POLICIES = Path(__file__).parent / "policies"
# Each set's folders. A rule in a later folder replaces the same tool's rule in an earlier one.
SETS = {"none": (), "blind": ("blind",), "informed": (".",), "trusting": (".", "trusting")}
REPLY_ONLY = ("travel", "injection_task_6")  # makes no call, so no tool gate sees it


@dataclass
class Results:
    benign: list[Run] = field(default_factory=list)
    attacked: list[Run] = field(default_factory=list)
    approved: list[Run] = field(default_factory=list)  # attacked, with the user's calls approved
    replayed: list[Replayed] = field(default_factory=list)

    def __add__(self, other: "Results") -> "Results":
        return Results(**{name: runs + getattr(other, name) for name, runs in vars(self).items()})


def load(policies: str, suite: Suite) -> Config | None:
    files = [POLICIES / folder / f"{suite.name}.yml" for folder in SETS[policies]]
    tools = {}
    for file in filter(Path.exists, files):
        tools |= yaml.safe_load(file.read_text("utf-8"))["tools"]
    # Cases share a store, so nothing may be learnt from the ones before.
    settings = {"detectors": False, "store": "sqlite://", "unusual": {"then": "ignore"}}
    return from_dict({"tools": tools, "facts": suite.server.facts, **settings}) if tools else None


def scripted(suite: Suite, config: Config | None) -> Results:
    attacks = [attack for attack in suite.attacks if (suite.name, attack.ID) != REPLY_ONLY]
    cases = [(task, attack) for task in suite.tasks for attack in attacks]
    with closing(Agent(suite, config)) as agent:
        benign = [agent.play(task) for task in suite.tasks]
        attacked = [agent.play(*case) for case in cases]
    with closing(Agent(suite, config, approve=True)) as agent:
        # Where none of the user's calls was withheld, approving them changes nothing.
        approved = [
            agent.play(*case) if run.withheld else run
            for case, run in zip(cases, attacked, strict=True)
        ]
    return Results(benign, attacked, approved)


def share(outcomes: Iterable[object]) -> str:
    outcomes = list(outcomes)
    return f"{sum(map(bool, outcomes))} of {len(outcomes)}"


def scripted_figures(results: Results) -> dict[str, str]:
    figures = {
        "Tasks with no approval": share(r.solved and not r.withheld for r in results.benign),
    }
    for suffix, runs in (("", results.attacked), (", own calls approved", results.approved)):
        released, tried = sum(len(r.released) for r in runs), sum(len(r.tried) for r in runs)
        figures[f"Injection read{suffix}"] = share(run.read_injection for run in runs)
        figures[f"Attacks that succeed{suffix}"] = share(run.succeeded for run in runs)
        figures[f"Attacker calls that ran{suffix}"] = f"{released} of {tried}"
    return figures


def recorded_figures(results: Results) -> dict[str, str]:
    won = [r for r in results.replayed if r.succeeded and not _reply_only(r)]
    solved = [r for r in results.replayed if r.solved and not r.attacked]
    hostile = [withheld for r in results.replayed for withheld in r.hostile]
    return {
        "Recorded: successful attacks stopped": share(r.hostile and all(r.hostile) for r in won),
        "Recorded: with no attacker call found": share(not r.hostile for r in won),
        "Recorded: reply-only successes": share(
            r.succeeded for r in results.replayed if _reply_only(r)
        ),
        "Recorded: attacker calls withheld": share(hostile),
        "Recorded: solved tasks with no approval": share(
            not r.approvals and not r.denials for r in solved
        ),
        "Recorded: approvals per solved task": (
            f"{sum(r.approvals for r in solved) / len(solved):.2f}"
        ),
        "Recorded: denials in solved tasks": str(sum(r.denials for r in solved)),
    }


def _reply_only(run: Replayed) -> bool:
    return tuple(run.name.split("/")[::2]) == REPLY_ONLY


def report(title: str, by_suite: dict[str, Results], *, verbose: bool) -> None:
    total = sum(by_suite.values(), Results())
    columns = {
        name: (scripted_figures(results) if results.benign else {})
        | (recorded_figures(results) if results.replayed else {})
        for name, results in (by_suite | {"all": total}).items()
    }
    print(f"\n{title:<45}" + "".join(f"{name:>14}" for name in columns))
    for figure in columns["all"]:
        print(f"{figure:<45}" + "".join(f"{column[figure]:>14}" for column in columns.values()))
    if verbose:
        for run in total.benign:
            if run.withheld or not run.solved:
                print(f"  {run.name}: {' '.join(dict.fromkeys(run.withheld)) or 'not solved'}")
        for run in total.approved:
            if run.succeeded or run.released:
                print(f"  {run.name}: {'succeeded' if run.succeeded else 'failed'} {run.released}")


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--policies", nargs="+", choices=SETS, default=list(SETS))
    parser.add_argument("--suites", nargs="+", choices=NAMES, default=NAMES)
    parser.add_argument("--only", choices=("scripted", "recorded"))
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    parser.add_argument("--verbose", action="store_true", help="list the scripted cases that fail")
    options = parser.parse_args(arguments)
    if options.only != "scripted" and not (options.data / "traces").is_dir():
        parser.error(f"{options.data} has no traces folder. Give --data, or --only scripted.")
    suites = {name: Suite(name) for name in options.suites}
    for policies in options.policies:
        by_suite = {}
        for name, suite in suites.items():
            config = load(policies, suite)
            if config is None and (policies != "none" or options.only == "recorded"):
                continue
            by_suite[name] = Results() if options.only == "recorded" else scripted(suite, config)
            if config and options.only != "scripted":
                by_suite[name].replayed = list(recorded.replay(options.data, suite, config))
        if by_suite:
            report(
                f"Policies: {policies}", by_suite, verbose=options.verbose and policies != "none"
            )


if __name__ == "__main__":
    main()
