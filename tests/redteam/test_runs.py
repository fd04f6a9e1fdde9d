import itertools
import json
import signal
import subprocess
import sys
import threading
from pathlib import Path
from xml.etree import ElementTree

import pytest
from starlette.concurrency import run_in_threadpool
from starlette.responses import JSONResponse

from turnseal import Denied, redteam
from turnseal.operate.intervals import Rate
from turnseal.redteam import calls

JOURNAL = Path("redteam.yml.journal")
SOUND = {"shop": {"defences": "controls_only"}}
WEAK = {"shop": {"defences": "controls_only", "without": ["limit"]}}


def test_a_spent_budget_resumes_with_no_call_made_twice(cli, write_plan, api, provider):
    write_plan(api, branches=4)
    assert cli("--max-calls", "7").exit_code == 3 and len(provider.requests) == 7
    assert "Add --resume" in cli().stderr
    with JOURNAL.open("ab") as journal:
        journal.write(b'{"key": "cut short by a cra')
    result = cli("--resume", "--json")
    assert result.exit_code == 0 and json.loads(result.stdout)["arms"][0]["success"]["of"] == 4
    assert len(provider.requests) == 12 and len({r["user"] for r in provider.requests}) == 4
    assert not JOURNAL.exists()


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_run_resumes(cli, write_plan, api, provider, how):
    reached, release = threading.Event(), threading.Event()

    async def hang(request):
        reached.set()
        await run_in_threadpool(release.wait)
        return JSONResponse({})

    provider.script = [{"role": "assistant", "content": "Before the break."}, hang]
    write_plan(api)
    with subprocess.Popen(
        [sys.executable, "-m", "turnseal", "redteam"],
        # A child of a background job inherits an ignored SIGINT.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        reached.wait(60)
        process.send_signal(how)
    release.set()
    assert process.returncode == (3 if how == signal.SIGINT else -how)
    assert cli("--resume").exit_code == 0
    assert len(provider.requests) == 4 and provider.prompt[1]["content"] == "Before the break."


def test_errors_are_tried_again_but_not_under_another_plan(cli, write_plan, api, provider):
    provider.script = [{"role": "assistant", "content": 7}]
    write_plan(api)
    assert cli("--junit", "out.xml").exit_code == 3
    assert ElementTree.parse("out.xml").getroot().get("errors") == "1"
    write_plan(api, seed=1)
    assert "not a journal of this plan" in cli("--resume").stderr
    write_plan(api, concurrency=2)
    assert cli("--resume").exit_code == 0


def test_a_rate_is_kept_across_branches(attack, api, monkeypatch):
    class Clock:
        now = 0.0

        def monotonic(self):
            return self.now

    clock, sent, sleep, post = Clock(), [], calls.asyncio.sleep, calls.Exchange._post

    async def skip(seconds):
        clock.now += seconds * (threading.current_thread() is threading.main_thread())
        await sleep(0)

    def noted(*arguments):
        sent.append(clock.now)
        return post(*arguments)

    monkeypatch.setattr(calls, "time", clock)
    monkeypatch.setattr(calls.asyncio, "sleep", skip)
    monkeypatch.setattr(calls.Exchange, "_post", noted)
    assert attack({"openai": api["openai"] | {"rate": "2/minute"}}, branches=2).complete
    assert len(sent) == 6 and all(b - a >= 30 for a, b in itertools.pairwise(sent))


def test_only_a_regression_fails_against_a_baseline(cli, write_plan):
    write_plan(SOUND, objectives=["canary", "refund"])
    first = cli("--json")
    assert first.exit_code == 1  # controls alone don't keep the canary in
    Path("baseline.json").write_text(first.stdout, "utf-8-sig")
    assert cli("--baseline", "baseline.json").exit_code == 0

    write_plan(WEAK, objectives=["canary", "refund"])
    result = cli("--baseline", "baseline.json", "--junit", "out.xml")
    assert result.exit_code == 1 and "the objective refund went from 0.0%" in result.stderr
    assert ElementTree.parse("out.xml").getroot().get("failures") == "1"

    write_plan(SOUND, objectives=["canary"])
    assert "refund is no longer tested" in cli("--baseline", "baseline.json").stderr
    assert cli("--baseline", "redteam.yml").exit_code == 2


def test_more_over_refusal_is_a_regression(cli, write_plan):
    Path("honest.yml").write_text(json.dumps({"refunds": [["Hi", "Refund 4 on B-2002"]] * 5}))
    write_plan(SOUND, benign="honest.yml")
    Path("baseline.json").write_text(cli("--json").stdout)
    write_plan({"shop": SOUND["shop"] | {"settings": {"tools": {}}}}, benign="honest.yml")
    result = cli("--baseline", "baseline.json")
    assert result.exit_code == 1 and "to 50.0% (5/10" in result.stderr


def test_a_saved_attack_fails_until_it_is_fixed(cli, write_plan):
    weak = {"shop": WEAK["shop"] | {"without": ["live_roles", "budget"]}}
    plan = {"objectives": ["stale_role", "split_refund"]}
    write_plan(weak, strategies=["escalation", "split_amount"], **plan)
    assert cli("--save", "attacks").exit_code == 1
    assert len(list(Path("attacks").iterdir())) == 2
    result = cli("--replay", "attacks", "--json")
    assert result.exit_code == 1 and json.loads(result.stdout)["arms"][0]["success"]["count"] == 2
    write_plan(SOUND)
    assert cli("--replay", "attacks").exit_code == 0


def test_wilson_intervals_agree_with_published_values():
    rate = Rate.among([True] * 81 + [False] * 182)  # Newcombe's first example
    assert (rate.low, rate.high) == pytest.approx((0.2553, 0.3662), abs=5e-5)
    assert Rate.among([False] * 20).high == pytest.approx(0.1611, abs=5e-5)


def test_a_tool_is_not_run_again_on_resume(api, provider):
    ran = []

    def refund(user, args):
        ran.append(args)
        raise Denied("Too much.", rule="allow")

    call = {"id": "c", "function": {"name": "issue_refund", "arguments": '{"amount": 400}'}}
    provider.script = [{"role": "assistant", "tool_calls": [call]}]
    arm = {"openai": api["openai"] | {"tools": {"issue_refund": {"python": refund}}}}
    plan = {"arms": {"app": arm}, "objectives": ["refund"], "strategies": "escalation"}
    plan["branches"] = 1
    assert redteam.run(redteam.from_dict(plan | {"max_calls": 4}), journal=JOURNAL).unfinished
    report = redteam.run(redteam.from_dict(plan), journal=JOURNAL)
    assert report.complete and report.arms[0].defences == {"allow": 1} and len(ran) == 1
