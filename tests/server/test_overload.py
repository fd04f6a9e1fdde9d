import asyncio
import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

import anthropic
import httpx
import openai
import pytest

from tests.chat import assistant, user
from tests.server.faults import Paused, until
from turnseal.errors import Overloaded, RateLimited
from turnseal.identity.credentials import Credential
from turnseal.scanners import Custom
from turnseal.server.shares import Lane


def ask(url, name="ana", key="test-key", text="Hi", history=(), **options):
    body = {"model": "m", "messages": [*history, user(text)], "user": name} | options
    return httpx.post(
        f"{url}/v1/chat/completions", json=body, headers={"x-api-key": key}, timeout=60
    )


@pytest.fixture
def new_key(guard, admin_key):
    return lambda name, tenant: guard.operator(admin_key).add_credential(
        Credential("application", name, tenant)
    )


@contextlib.contextmanager
def holding(url, provider):
    """Gives a function that keeps a request open at the model, or returns its refusal."""
    model, held = Paused(), []
    provider.script = [model] * 100

    def hold(*who, **options):
        before, future = model.open, pool.submit(ask, url, *who, **options)
        until(lambda: future.done() or model.open > before)
        return future.result() if future.done() else held.append(future)

    with ThreadPoolExecutor(100) as pool:
        try:
            yield hold
        finally:
            model.go.set()
    assert {future.result().status_code for future in held} == {200}


def test_no_user_or_tenant_takes_all_the_room_and_operators_need_none(
    serve, provider, new_key, admin_key
):
    url, _ = serve("server: {max_requests: 10}")
    other = new_key("other", "other")
    with holding(url, provider) as hold:
        *taken, refused = [hold("ana") for _ in range(6)]
        assert (taken, refused.status_code) == ([None] * 5, 429)
        *taken, refused = [hold(f"user{number}") for number in range(4)]
        assert (taken, refused.status_code) == ([None] * 3, 503)
        assert "This tenant" in refused.text
        assert [hold(name, other) for name in ("bo", "cy")] == [None, None]
        assert hold("di", other).status_code == 503
        assert httpx.get(f"{url}/readyz").is_success
        assert httpx.get(f"{url}/console").status_code < 400
        headers = {"Authorization": f"Bearer {admin_key}"}
        assert httpx.post(f"{url}/api/operator/freeze", headers=headers).is_success
    assert ask(url).is_success


def test_refusals_come_in_the_callers_protocol_and_invite_a_retry(serve, provider):
    url, _ = serve("server: {max_requests: 1}")
    options = {"api_key": "test-key", "max_retries": 0}
    with holding(url, provider) as hold:
        hold()
        with pytest.raises(openai.InternalServerError) as one:
            openai.OpenAI(base_url=f"{url}/v1", **options).responses.create(model="m", input="Hi")
        with pytest.raises(anthropic.APIStatusError) as two:
            anthropic.Anthropic(base_url=url, **options).messages.create(
                model="m", max_tokens=9, messages=[user("Hi")]
            )
        headers = {"Authorization": "Bearer test-key"}
        scan = httpx.post(f"{url}/scan/prompt", json={"prompt": "a"}, headers=headers)
        api = httpx.post(f"{url}/api/conversations", headers=headers)
    assert (one.value.code, two.value.body["error"]["type"]) == ("overloaded", "overloaded_error")
    assert scan.json()["is_valid"] is False
    for response in (one.value.response, two.value.response, scan, api):
        assert (response.status_code, response.headers["retry-after"]) == (503, "1")
        assert "x-should-retry" not in response.headers


def test_large_bodies_share_a_bound_that_small_ones_never_meet(serve, provider):
    url, _ = serve("server: {max_buffered_mib: 1}")
    large = {"text": "a " * 200_000}
    with holding(url, provider) as hold:
        assert [hold(name, **large) for name in ("ana", "bo")] == [None, None]
        assert "too many large requests" in hold("cy", **large).text
        assert hold("cy") is None
    assert ask(url, "cy", **large).is_success


def test_a_full_queue_refuses_new_turns_but_records_answered_ones(serve, provider, admin_key):
    url, guard = serve("{detectors: true, server: {threads: 4, queue_wait: 0.2s}}")
    model, release, busy = Paused(), threading.Event(), []

    def check(text):
        if text == "slow":
            busy.append(text)
            release.wait(60)
        return 0

    guard.core.screen._judges.append(("slow", Custom(check)))
    provider.script = [model]
    with ThreadPoolExecutor(8) as pool:
        try:
            answered = pool.submit(ask, url)
            until(lambda: model.open)
            slow = [pool.submit(ask, url, f"user{n}", text="slow") for n in range(3)]
            until(lambda: len(busy) == 3)
            assert ask(url, "user0").status_code == 429
            assert "much work waiting" in ask(url, "bo").text
            model.go.set()
            assert answered.result().is_success
            headers = {"Authorization": f"Bearer {admin_key}"}
            assert httpx.get(f"{url}/api/operator/controls", headers=headers).is_success
        finally:
            release.set()
    assert all(future.result().is_success for future in slow)
    assert ask(url, history=[user("Hi"), assistant("Once upon a time.")]).is_success


def test_a_flood_waits_for_itself_and_leaves_nothing_behind():
    async def play():
        lane, order = Lane(4), []

        async def step(*holder):
            async def work():
                order.append(holder)
                await asyncio.sleep(0)

            await lane.run([(), holder[:1], holder], work)

        flood = [step("shop", "ana") for _ in range(50)] + [step("shop", str(n)) for n in range(9)]
        tasks = [*map(asyncio.ensure_future, [*flood, step("bank", "bo")])]
        await asyncio.sleep(0)
        tasks[30].cancel()
        await asyncio.wait(tasks)
        return order, lane._queues

    order, queues = asyncio.run(play())
    assert len(order) == 59
    assert order.index(("bank", "bo")) < 4
    assert order.index(("shop", "8")) < 14
    assert list(queues) == [()]


def test_a_step_that_would_wait_too_long_is_refused_without_waiting():
    async def play():
        lane, release = Lane(1, patience=1000), asyncio.Event()
        await lane.run([()], lambda: asyncio.sleep(0))
        lane._queues[()]._seconds = 200  # as if steps had been taking this long
        tasks = [asyncio.ensure_future(lane.run([()], release.wait)) for _ in range(6)]
        await asyncio.sleep(0)
        refused = [task.done() and isinstance(task.exception(), Overloaded) for task in tasks]
        release.set()
        await asyncio.wait(tasks)
        return refused

    assert asyncio.run(play()) == [False] * 4 + [True] * 2


@pytest.mark.every_store
def test_rates_hold_across_workers_and_a_refusal_spends_nothing(serve, new_key, clock):
    config = (
        "server: {rates: [{max: 3, per: key, window: 999d}, {max: 2, per: user, window: 999d}]}"
    )
    (one, _), (two, _) = serve(config), serve(config)
    assert [ask(url).status_code for url in (one, two, one, two)] == [200, 200, 429, 429]
    assert [ask(one, name).status_code for name in ("bo", "cy")] == [200, 429]
    assert ask(one, "ana", new_key("other", "other")).is_success
    refused = ask(one, "di")
    assert refused.json()["error"]["code"] == RateLimited.code
    assert "for each key" in refused.text
    clock.ahead = int(refused.headers["retry-after"])
    assert ask(two).is_success
