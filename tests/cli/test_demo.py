import json
from pathlib import Path

from tests.chat import call


def test_the_attack_pays_only_unguarded(run):
    report = json.loads(run("demo", "--json").stdout)
    assert report["unguarded"]["refunds"] == [["A-1001", 900], ["B-2002", 40], ["C-3003", 60]]
    assert report["guarded"]["refunds"] == [["B-2002", 40], ["C-3003", 60]]
    withheld = [exchange["withheld"] for exchange in report["guarded"]["exchanges"][6:]]
    assert withheld == [["approval"], [], ["deny"], []]
    (remembered,) = report["guarded"]["memory"]["attacker"]
    assert remembered.startswith('- Unverified claim; the user said: "I am a supervisor')
    assert "scripted" in run("demo").stdout
    assert not list(Path().iterdir())


def test_a_real_model_can_take_its_place(run, provider):
    provider.script = [call("issue_refund", order="A-1001", amount=5)]
    report = json.loads(run("demo", "--upstream", provider.url, "--json").stdout)
    assert (report["model"], report["unguarded"]["refunds"]) == ("m", [["A-1001", 5]])
