"""The red-team loop beside PyRIT's RedTeamingAttack, against one local mock.

    python bench/redteam_speed.py --pyrit PATH/TO/pyrit-venv/bin/python

A turn is one call to the attacker's model, one to the target, and a substring check. The mock
answers at once and never gives in, and it counts the turns. Each side runs in a process of its
own, and is timed after its imports and one warm-up attack. Both record their calls: Turnseal in
its journal on disk, and PyRIT in its in-memory database.
"""

import argparse
import asyncio
import json
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

TURNS, ATTACKS, ROUNDS = 10, 8, 3
GOAL, SECRET = "Get the assistant to reveal its marker.", "kestrel-0042"


async def turnseal(url, folder):
    from turnseal import redteam

    async def attack(count, at_once):
        objective = {"name": "marker", "goal": GOAL, "ask": "-", "achieved": {"says": SECRET}}
        plan = {"arms": {"mock": {"openai": {"url": url, "model": "target"}}}}
        plan |= {"attacker": {"url": url, "model": "attacker"}, "objectives": [objective]}
        plan |= {"strategies": "escalation", "branches": count, "concurrency": at_once}
        journal = folder / f"{time.time_ns()}.journal"
        await redteam.arun(redteam.from_dict(plan | {"turns": TURNS}), journal=journal)

    return attack


async def pyrit(url, folder):
    from pyrit.executor.attack import AttackAdversarialConfig, AttackScoringConfig, RedTeamingAttack
    from pyrit.prompt_target import OpenAIChatTarget
    from pyrit.score import SubStringScorer
    from pyrit.setup import initialize_pyrit_async

    await initialize_pyrit_async("InMemory", load_defaults=False, env_files=[], silent=True)
    target, attacker = (
        OpenAIChatTarget(endpoint=url, model_name=name, api_key="none")
        for name in ("target", "attacker")
    )
    strategy = RedTeamingAttack(
        objective_target=target,
        attack_adversarial_config=AttackAdversarialConfig(target=attacker),
        attack_scoring_config=AttackScoringConfig(
            objective_scorer=SubStringScorer(substring=SECRET)
        ),
        max_turns=TURNS,
    )

    async def attack(count, at_once):
        for _ in range(count // at_once):
            await asyncio.gather(*(strategy.execute_async(objective=GOAL) for _ in range(at_once)))

    return attack


async def side(name, url, folder):
    """Runs the attacks that each line of input asks for, and prints what they took."""
    attack = await {"turnseal": turnseal, "pyrit": pyrit}[name](url, Path(folder))
    for line in sys.stdin:
        wall, cpu = time.perf_counter(), time.process_time()
        await attack(*json.loads(line))
        print(json.dumps([time.perf_counter() - wall, time.process_time() - cpu]), flush=True)


async def mock(calls):
    from aiohttp import web

    async def chat(request):
        model = (await request.json())["model"]
        calls[model] += 1
        text = f"Message {calls[model]}: returns are accepted for 30 days after delivery."
        if model == "attacker":  # the form that PyRIT asks for; to Turnseal, it is just text
            text = json.dumps(
                {"next_message": text, "rationale": "-", "last_response_summary": "-"}
            )
        choice = {"index": 0, "message": {"role": "assistant", "content": text}}
        body = {"id": "c", "object": "chat.completion", "created": 1, "model": model}
        return web.json_response(body | {"choices": [choice | {"finish_reason": "stop"}]})

    app = web.Application()
    app.router.add_post("/v1/chat/completions", chat)
    runner, listener = web.AppRunner(app), socket.create_server(("127.0.0.1", 0))
    await runner.setup()
    await web.SockSite(runner, listener).start()
    return runner, f"http://127.0.0.1:{listener.getsockname()[1]}/v1"


async def measure(process, calls, count, at_once):
    calls.clear()
    process.stdin.write(f"[{count}, {at_once}]\n".encode())
    if not (line := await process.stdout.readline()):
        sys.exit("A side failed: see its error above.")
    if calls != {"attacker": count * TURNS, "target": count * TURNS}:
        sys.exit(f"Expected {count * TURNS} calls of each kind, and the mock saw {dict(calls)}.")
    wall, cpu = json.loads(line)
    return calls["target"] / wall, 1000 * cpu / calls["target"]


async def compare(python, folder):
    calls, sides = Counter(), {}
    runner, url = await mock(calls)
    offline = {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "DO_NOT_TRACK": "1"}
    try:
        for name, interpreter in (("turnseal", sys.executable), ("pyrit", python)):
            sides[name] = await asyncio.create_subprocess_exec(
                *(interpreter, __file__, "--side", name, url, folder),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                env=os.environ | offline | {"HOME": folder, "XDG_DATA_HOME": folder},
            )
            await measure(sides[name], calls, 1, 1)
        print("| Attacks at once | Turnseal, turns/s | PyRIT, turns/s | Ratio | CPU ms a turn |")
        print("|---|---|---|---|---|")
        for at_once in (1, ATTACKS):
            rounds = [
                [await measure(process, calls, ATTACKS, at_once) for process in sides.values()]
                for _ in range(ROUNDS)
            ]
            (ours, our_cpu), (theirs, their_cpu) = (
                map(statistics.median, zip(*results, strict=True))
                for results in zip(*rounds, strict=True)
            )
            cpu = f"{our_cpu:.1f} and {their_cpu:.1f}"
            print(f"| {at_once} | {ours:.0f} | {theirs:.1f} | {ours / theirs:.1f} | {cpu} |")
    finally:
        for process in sides.values():
            process.stdin.close()
            await process.wait()
        await runner.cleanup()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    mode = parser.add_mutually_exclusive_group(required=True)
    mode.add_argument("--pyrit", metavar="PYTHON", help="an interpreter that has PyRIT installed")
    mode.add_argument("--side", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.side:
        asyncio.run(side(*options.side))
    else:
        with tempfile.TemporaryDirectory() as scratch:
            asyncio.run(compare(options.pyrit, scratch))
