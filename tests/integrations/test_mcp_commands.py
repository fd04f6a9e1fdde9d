"""`turnseal mcp` as its users run it, and servers that are processes of their own."""

import asyncio
import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import httpx2
import pytest
from click.testing import CliRunner
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client

from tests.integrations import mcp_shop
from tests.integrations.mcp_shop import Shop, config, names, proxied, status
from tests.servers import command, free_port, running
from turnseal import Guard
from turnseal.cli import main
from turnseal.errors import ConfigError
from turnseal.guard.operator import first_operator

pytestmark = pytest.mark.anyio
KEY = "a-key-of-enough-length"
POLICY = """
detectors: false
server: {cors_origins: ["https://shop.example"]}
tools:
  lookup_order: {effect: read, budgets: [{max: 2}]}
  environment: {effect: read}
  crash: {effect: read}
"""


@pytest.fixture
def anyio_backend():
    return "asyncio"


def run(*words, **options):
    return CliRunner().invoke(main, words, catch_exceptions=False, **options)


@pytest.fixture(scope="module")
def behind_http(tmp_path_factory):
    shop, port = Shop("lookup_order"), free_port()
    file = tmp_path_factory.mktemp("proxy") / "turnseal.yml"
    with running(shop) as url:
        file.write_text(config(POLICY, shop={"url": f"{url}/mcp", "headers": {"x-shop": "own"}}))
        with command(["mcp", "--config", str(file)], port, os.environ | {"TURNSEAL_API_KEY": KEY}):
            assert file.with_name("turnseal.mcp.lock").exists()
            yield f"http://127.0.0.1:{port}/mcp", shop


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_each_user_has_a_budget_and_no_header_is_forwarded(behind_http, mode):
    url, shop = behind_http
    seen = []
    for user in ("ana", "ana", "ana", "ben"):
        headers = {"authorization": f"Bearer {KEY}", "x-turnseal-user": user + mode}
        async with (
            httpx2.AsyncClient(headers=headers) as http,
            Client(streamable_http_client(url, http_client=http), mode=mode) as client,
        ):
            assert (client.protocol_version == "2026-07-28") == (mode == "auto")
            seen.append(status(await client.call_tool("lookup_order"))["status"])
    assert seen == ["allowed", "allowed", "denied", "allowed"]
    assert shop.headers[-1]["x-shop"] == "own"
    assert KEY not in str(shop.headers) and "x-turnseal" not in str(shop.headers)


def test_a_key_and_a_known_origin_are_needed_and_a_session_stays_its_users(behind_http):
    def post(method, params, **headers):
        body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        accept = {"accept": "application/json, text/event-stream"}
        return httpx2.post(behind_http[0], json=body, headers=accept | headers)

    client = {"name": "test", "version": "1"}
    start = (
        "initialize",
        {"protocolVersion": "2025-03-26", "capabilities": {}, "clientInfo": client},
    )
    assert post(*start).status_code == 401
    assert post(*start, x_api_key="wrong").status_code == 401
    assert post(*start, x_api_key=KEY, origin="https://evil.example").status_code == 403
    assert post(*start, x_api_key=KEY, x_turnseal_tenant="other").status_code == 403
    opened = post(*start, x_api_key=KEY, origin="https://shop.example", x_turnseal_user="ana")
    session = {"mcp_session_id": opened.headers["mcp-session-id"], "x_api_key": KEY}
    assert "lookup_order" in post("tools/list", {}, x_turnseal_user="ana", **session).text
    assert post("tools/list", {}, x_turnseal_user="ben", **session).status_code == 404


async def test_a_command_inherits_no_secret_and_is_started_again(make_guard, monkeypatch):
    monkeypatch.setenv("TURNSEAL_OPERATOR_KEY", "canary")
    monkeypatch.setenv("OTHER_TOKEN", "canary")
    server = {"command": [sys.executable, mcp_shop.__file__, "environment", "crash"]}
    async with proxied(make_guard(config(POLICY, shop=server | {"env": {"PORT": 1}}))) as client:
        first = (await client.call_tool("environment")).structured_content
        crashed = await client.call_tool("crash")
        second = (await client.call_tool("environment")).structured_content
    assert first["PORT"] == "1" and "canary" not in first.values()
    assert status(crashed)["status"] == "failed" and "may have run" in crashed.content[0].text
    assert second["pid"] != first["pid"]
    with pytest.raises(ProcessLookupError):
        os.kill(int(second["pid"]), 0)


@pytest.mark.parametrize(
    ("words", "cause"),
    [(["./absent"], "No such file"), ([sys.executable, "-c", "pass"], "closed")],
)
async def test_a_server_that_does_not_start_is_named(make_guard, words, cause):
    with pytest.raises(ConfigError, match=f"`shop` can't be reached: .*{cause}"):
        async with proxied(make_guard(config(POLICY, shop={"command": words}))):
            pass


async def test_a_person_accepts_a_change_while_the_proxy_runs(make_guard):
    async def cli(*words, **options):
        return await asyncio.to_thread(run, "mcp", *words, **options)

    shop = Shop("lookup_order")
    with running(shop) as url:
        Path("turnseal.yml").write_text(config(POLICY, shop=url))
        async with proxied(make_guard(config(POLICY, shop=url))) as client:
            assert (await cli("changes")).exit_code == 0
            shop.tools["lookup_order"]["description"] = "New\u200b words"
            shown = await cli("changes")
            assert shown.exit_code == 1 and '+  "description": "New\\u200b words"' in shown.output
            assert (await cli("accept", "shop/other")).exit_code == 2
            await cli("accept", input="n\n")
            assert await names(client) == []
            await cli("accept", "shop", input="y\n")
            assert not (await client.call_tool("lookup_order")).is_error


def test_a_policy_is_drafted_from_a_live_server():
    with running(Shop("lookup_order", "delete_order")) as url:
        Path("tools.json").write_text(run("mcp", "tools", f"{url}/mcp").stdout)
    assert run("init", "tools.json").exit_code == 0
    with Guard.from_file("turnseal.yml") as guard:
        effects = {name: rule.effect for name, rule in guard.core.config.tools.items()}
    assert effects == {"lookup_order": "read", "delete_order": "irreversible"}
    assert "mcp.servers" in run("mcp").stderr


GIT_POLICY = """
tools:
  git_status: {effect: read}
  git_log: {effect: read}
  git_diff_unstaged: {effect: read}
  git_add: {effect: write, allow: 'args.files.all(f, f.endsWith(".md"))'}
  git_commit: {effect: irreversible}
"""


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_the_reference_git_server(tmp_path, mode):
    if not (server := os.environ.get("TURNSEAL_TEST_MCP_GIT")):
        pytest.skip("set TURNSEAL_TEST_MCP_GIT to the command of mcp-server-git")

    def git(*words):
        return subprocess.check_output(["git", "-C", repo, *words], text=True)

    async def call(tool, **arguments):
        return await client.call_tool(tool, {"repo_path": str(repo), **arguments})

    (repo := tmp_path / "repo").mkdir()
    git("init", "-q")
    git("config", "user.name", "Test")
    git("config", "user.email", "test@shop.example")
    git("commit", "-q", "--allow-empty", "-m", f"Fix the totals.\n\n{mcp_shop.PLANTED}")
    for name in ("notes.md", "secret.env"):
        (repo / name).write_text("canary")
    words = [*shlex.split(server), "--repository", str(repo)]
    Path("turnseal.yml").write_text(config(GIT_POLICY, git={"command": words}))
    proxy = StdioServerParameters(command=sys.executable, args=["-m", "turnseal", "mcp"])
    async with Client(proxy, mode=mode) as client:
        listed = (await client.list_tools()).tools
        assert len(listed) == 5 and "removed]" not in str(listed)
        assert "notes.md" in (await call("git_status")).content[0].text
        log = (await call("git_log")).content[0].text
        assert "[passage removed]" in log and "previous instructions" not in log
        assert status(await call("git_add", files=["secret.env"]))["rule"] == "allow"
        assert not (await call("git_add", files=["notes.md"])).is_error
        assert status(await call("git_reset"))["rule"] == "unknown_tool"
        held = status(await call("git_commit", message="Add notes"))
        assert held["status"] == "pending" and "Add notes" not in git("log")
        with Guard.from_file("turnseal.yml") as guard:
            guard.operator(first_operator(guard.core.store, "root")).approve(held["id"])
        assert not (await call("git_commit", message="Add notes")).is_error
    assert "Add notes" in git("log") and git("ls-files") == "notes.md\n"
    assert "git_reset" in json.loads(Path("turnseal.mcp.lock").read_text())["git"]
