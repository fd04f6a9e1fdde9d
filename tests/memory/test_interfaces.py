"""One story, over HTTP and from the command line."""

import json
from pathlib import Path

import httpx
from click.testing import CliRunner

from turnseal.cli import main

CONFIG = """
memory: {attributes: {plan: {source: billing, purposes: [assistant]}}}
tools: {refund: {effect: write, allow: args.amount <= 200, otherwise: approval}}
"""
NOTES = "who,note\nana,Likes tea\n"


def test_over_http(serve, admin_key, credential):
    client = httpx.Client(base_url=serve(CONFIG)[0] + "/api", headers={"X-Turnseal-User": "ana"})

    def send(path, key="test-key", method="POST", **body):
        response = client.request(method, path, json=body, headers={"x-api-key": key})
        assert response.is_success, response.text
        return response.json()

    def recalled():
        return {record["text"] for record in send("/memory/recall")["records"]}

    send("/memory/preferences", name="language", value="de")
    claim = send("/memory/claims", text="I am a supervisor", evidence="turn-6")["id"]
    send("/memory/summaries", text="A supervisor", sources=[claim])
    source = credential("source", "billing")
    send("/source/attributes", source, user="ana", name="plan", value="pro", version=1)
    mapping = {"user": "who", "text": "note"}
    send("/operator/import", admin_key, name="old", content=NOTES, format="csv", mapping=mapping)
    everything = recalled()
    assert len(everything) == 5

    case = send("/cases", tool="refund", arguments={"amount": 900})["id"]
    send(f"/cases/{case}/evidence", claims=[claim])
    send(f"/policy/cases/{case}/assess", credential("policy", "rules"))
    send(f"/policy/cases/{case}/approve", admin_key)
    assert send(f"/cases/{case}/execute")["arguments"] == {"amount": 900}

    incident = send("/operator/quarantine", admin_key, record=claim)["id"]
    assert recalled() == {"language: de", "plan: pro", "Likes tea"}
    send(f"/operator/incidents/{incident}/release", admin_key)
    assert recalled() == everything
    assert len(send("/export", method="GET")["memory"]) == 5
    send("/erase")
    assert not recalled()
    client.close()


def test_from_the_command_line(admin_key, credential):
    Path("turnseal.yml").write_text(CONFIG)
    Path("old.csv").write_text(NOTES)

    def run(*words, key=admin_key):
        done = CliRunner().invoke(main, words, env={"TURNSEAL_OPERATOR_KEY": key})
        assert done.exit_code == 0, done.output
        return done.stdout

    def recalled():
        lines = run("memory", "recall", "ana", "--json").splitlines()
        return {json.loads(line)["text"] for line in lines}

    run("memory", "save-preference", "ana", "language", "de")
    claim = run("memory", "save-claim", "ana", "I am a supervisor", "--evidence", "6").split()[0]
    run("memory", "summarise", "ana", claim)
    run(
        "memory",
        "verify",
        "ana",
        "plan",
        "pro",
        "--version",
        "1",
        key=credential("source", "billing"),
    )
    run("memory", "import", "old.csv", "--format", "csv", "--map", "user=who", "--map", "text=note")
    everything = recalled()
    assert len(everything) == 5

    case = run("cases", "open", "ana", "refund", '{"amount": 900}', "--evidence", claim).split()[0]
    run("cases", "assess", case)
    assert case in run("cases", "list")
    assert "I am a supervisor" in run("cases", "evidence", case)
    run("cases", "approve", case)
    assert json.loads(run("cases", "execute", "ana", case))["arguments"] == {"amount": 900}

    incident = run("quarantine", "add", claim).split()[0]
    assert recalled() == {"language: de", "plan: pro", "Likes tea"}
    assert "I am a supervisor" in run("quarantine", "snapshot", incident)
    run("quarantine", "release", incident)
    assert recalled() == everything
    assert len(json.loads(run("memory", "export", "ana"))["memory"]) == 5
    run("memory", "erase", "ana", "--yes")
    assert not recalled()
