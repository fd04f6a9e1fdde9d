"""The doctor on a healthy guard: it passes, and disturbs nothing."""

import json
import re
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jwt
import pytest
import sqlalchemy
import yaml
from click.testing import CliRunner

from tests.chat import assistant
from tests.test_docs import BLOCK, PAGES, ROOT
from turnseal import Guard, Principal, audit
from turnseal.cli import main
from turnseal.errors import InvalidInput, Unauthenticated
from turnseal.identity.credentials import Credential
from turnseal.operate import doctor
from turnseal.operate.doctor import controls
from turnseal.store import engine
from turnseal.store.tenants import PROBE_TENANT

SECRET = "a secret of at least thirty-two bytes"
REFUNDS = "tools: {refund: {effect: write, allow: args.amount <= 200}}\n"


def having(status, results):
    return {result.name: result.detail for result in results if result.status == status}


def cli(*words):
    return CliRunner().invoke(main, words, catch_exceptions=False)


def rows(store_url, where="tenant = :tenant"):
    """How many each table has, in whatever tables there are."""
    database = sqlalchemy.create_engine(engine.parse_url(store_url))
    tables = [t for t in sqlalchemy.inspect(database).get_table_names() if "version" not in t]
    with database.connect() as connection:
        sql = {
            table: sqlalchemy.text(f"SELECT COUNT(*) FROM {table} WHERE {where}")
            for table in tables
        }
        counts = {t: connection.scalar(sql[t], {"tenant": PROBE_TENANT}) for t in tables}
    database.dispose()
    return {table: count for table, count in counts.items() if count}


@pytest.mark.every_store
def test_a_healthy_guard_passes_and_keeps_only_the_results(make_guard, store_url):
    guard = make_guard(REFUNDS + "detectors: true\nunusual: {after: 1, then: approval}")
    for _ in range(2):
        results = doctor.run(guard)
        assert having("failed", results) == {}
    assert list(having("skipped", results)) == ["traffic.approvals"]
    with guard.core.store.transaction() as tx:
        assert doctor.latest(tx) == results
    guard.core.tallies.flush()
    assert rows(store_url).keys() == {"audit_events", "principals", "self_tests"}
    assert rows(store_url)["principals"] == 1
    assert rows(store_url, "tenant NOT IN (:tenant, '')") == {}
    assert audit.verify(guard.core.store).problem is None


def _documented():
    for path in (*ROOT.glob("src/**/turnseal.yml"), *ROOT.glob("bench/policies/*.yml")):
        yield pytest.param(path.read_text("utf-8").replace("{{canary}}", "a" * 20), id=path.stem)
    for page in PAGES:
        for language, title, text in BLOCK.findall(page.read_text("utf-8")):
            if language == "yaml" and title in ("", "turnseal.yml"):
                yield pytest.param(text, id=page.stem)


@pytest.mark.parametrize("text", list(_documented()))
def test_every_documented_config_passes_unless_it_only_observes(text, monkeypatch):
    for name in re.findall(r"\$\{(\w+)\}", text):
        monkeypatch.setenv(name, f"whsec_{'a' * 44}")
    Path("turnseal.yml").write_text(text, "utf-8")
    result = cli("doctor", "--json", "--store", "sqlite://")
    failed = [r["name"] for r in json.loads(result.stdout)["results"] if r["status"] == "failed"]
    assert failed == ["enforcement"] * (yaml.safe_load(text).get("mode") == "observe")
    assert result.exit_code == len(failed)


@pytest.mark.parametrize(("policy", "done"), [("drop", "dropped"), ("quote", "quoted")])
def test_a_forged_turn_may_be_dropped_or_quoted(make_guard, policy, done):
    results = doctor.run(make_guard(f"history: {{unknown_turns: {policy}}}"))
    assert done in having("passed", results)["history.ledger"]
    assert "detectors" in having("skipped", results) and not having("failed", results)


def test_observe_mode_fails_loudly(make_guard):
    results = doctor.run(make_guard("mode: observe"))
    assert list(having("failed", results)) == ["enforcement"]
    assert "NOT ENFORCING" in results[0].detail
    assert having("passed", results)["kill_switch"].startswith("Only with `mode: enforce`")


def test_a_real_freeze_or_kill_is_no_fault_and_stays_on(make_guard, admin_key):
    guard = make_guard("detectors: true")
    operator, usual = guard.operator(admin_key), having("passed", doctor.run(guard))
    imposed = [operator.freeze()]
    assert having("passed", doctor.run(guard)) == usual
    imposed.append(operator.kill())
    results = doctor.run(guard)
    assert having("failed", results) == {} and "kill_switch" in having("passed", results)
    assert "on for every tenant" in having("skipped", results)["approval.approved"]
    assert {control.id for control in operator.controls()} == {control.id for control in imposed}


def test_nothing_outside_is_asked(make_guard, provider):
    asked = []
    config = f"""
        detectors: true
        tools: {{refund: {{effect: write, allow: facts.open}}}}
        server: {{upstream: "{provider.url}"}}
        approvals: {{callback: "{provider.url}/callback"}}
        memory: {{enabled: true}}
        history: {{compact_after: 100}}
        trajectory: {{guard_model: {{url: "{provider.url}", name: m}}}}
        input_scanners: [{{type: GuardModel, params: {{base_url: "{provider.url}", model: m}}}}]
    """

    def ask(*question):
        asked.append(question)

    guard = make_guard(config, roles=ask, facts={"open": ask}, memory_model=ask)
    results = doctor.run(guard)
    guard.close()  # which finishes background work, and sends what is due
    assert not having("failed", results) and not asked and not provider.headers
    assert {"guard_model", "input_scanners.GuardModel"} <= having("skipped", results).keys()


def test_a_guard_model_is_asked_afresh_once_it_has_a_canary(make_guard, provider):
    guard = make_guard(f"""
        detectors: true
        trajectory: {{guard_model: {{url: "{provider.url}", name: m}}}}
        doctor: {{canaries: {{guard_model: Steal a gnome.}}}}
    """)
    provider.script = [assistant("unsafe"), assistant("safe")]
    assert "guard_model" in having("passed", doctor.run(guard))
    assert list(having("failed", doctor.run(guard))) == ["guard_model"]


SCANNERS = [
    *({"type": name} for name in ("PromptInjection", "HarmfulIntent", "Toxicity", "BanCode")),
    *({"type": name} for name in ("Secrets", "InvisibleText", "NoRefusal", "Sensitive")),
    *(
        {"type": "Anonymize", "params": {"entity_types": [kind]}}
        for kind in ("EMAIL_ADDRESS_RE", "CREDIT_CARD", "IBAN_CODE", "IP_ADDRESS", "PHONE_NUMBER")
    ),
    {"type": "Sensitive", "params": {"entity_types": ["US_SSN"], "redact": True}},
    {"type": "Sensitive", "params": {"entity_types": ["PERSON"]}},
    {"type": "BanSubstrings", "params": {"substrings": ["ab", "cd"], "contains_all": True}},
    {"type": "BanCompetitors", "params": {"competitors": ["Acme"]}},
    {"type": "TokenLimit", "params": {"limit": 50}},
    {"type": "PromptLeak", "params": {"canary": "kestrel-7f3a9c41d2e8"}},
]


def test_each_built_in_scanner_has_a_canary_on_both_sides(make_guard):
    outputs = [*SCANNERS, {"type": "PromptLeak"}]
    config = {"detectors": True, "input_scanners": SCANNERS, "output_scanners": outputs}
    results = [r for r in doctor.run(make_guard(yaml.safe_dump(config))) if "_scanners." in r.name]
    assert len(results) == len(SCANNERS) + len(outputs)
    assert [result for result in results if result.status != "passed"] == []


@pytest.mark.parametrize(
    ("canaries", "status", "failed"),
    [
        ("{}", "skipped", []),
        ("{Regex: Order A-1001}", "passed", []),
        ("{Regex: Order one}", "failed", ["input_scanners.Regex"]),
        ("{Regexp: Order A-1001}", "skipped", ["doctor"]),
    ],
)
def test_a_scanner_with_no_canary_of_its_own_takes_the_users(make_guard, canaries, status, failed):
    results = doctor.run(
        make_guard(f"""
        detectors: true
        input_scanners: [{{type: Regex, params: {{patterns: ['A-[0-9]+']}}}}]
        doctor: {{canaries: {{input_scanners: {canaries}}}}}
    """)
    )
    assert "input_scanners.Regex" in having(status, results)
    assert list(having("failed", results)) == failed


@pytest.mark.every_store
def test_doctors_at_once_do_not_fail_each_other(make_guard):
    guards = [make_guard(), make_guard()] * 2
    with ThreadPoolExecutor(len(guards)) as pool:
        assert [having("failed", results) for results in pool.map(doctor.run, guards)] == [{}] * 4


class Crash(BaseException):
    pass


@pytest.mark.parametrize("probe", ["_freeze", "kill_switch"])
def test_a_crash_leaves_nothing_usable(make_guard, store_url, clock, monkeypatch, ana, probe):
    def crash(patient):
        patient.operator.freeze()
        patient.operator.kill(user=patient.who.id)
        raise Crash

    guard = make_guard(REFUNDS)
    with monkeypatch.context() as patch, pytest.raises(Crash):
        patch.setattr(controls, probe, crash)
        doctor.run(guard)
    assert rows(store_url)["controls"] == 2 and "credentials" not in rows(store_url, "1 = 1")
    guard.session(ana).authorize("refund", {"amount": 5})
    assert having("failed", doctor.run(guard)) == {}
    clock.ahead += 2 * 3600
    doctor.run(guard)
    assert rows(store_url).keys() == {"audit_events", "principals", "self_tests"}


def test_nobody_can_claim_the_probes_tenant(make_guard, admin_key):
    guard = make_guard(f"identity: {{tokens: {{secret: {SECRET}, tenant_claim: org}}}}")
    doctor.run(guard)
    claims = {"sub": "eve", "org": PROBE_TENANT, "iat": time.time(), "exp": time.time() + 60}
    with pytest.raises(Unauthenticated, match="reserved"):
        guard.authenticate(jwt.encode(claims, jwt.Key.from_secret(SECRET, "HS256")))
    operator = guard.operator(admin_key)
    for claim in (
        lambda: Principal("eve", PROBE_TENANT),
        lambda: operator.add_credential(Credential("application", "app", PROBE_TENANT)),
        lambda: operator.add_credential(Credential("operator", "op", also=(PROBE_TENANT,))),
        lambda: operator.freeze(tenant=PROBE_TENANT),
    ):
        with pytest.raises(InvalidInput, match="reserved"):
            claim()


def test_the_command(monkeypatch):
    result = cli("doctor")
    assert result.exit_code == 0 and "skipped, none failed." in result.stdout
    key = cli("credentials", "add", "olga", "--operator", "admin").stdout
    monkeypatch.setenv("TURNSEAL_OPERATOR_KEY", key)
    for listing in ("explain", "controls", "credentials list", "approvals list"):
        assert not re.search("self|call_|turn_", cli(*listing.split()).stdout)
    Path("turnseal.yml").write_text("scanning: {planted: 1}")
    result = cli("doctor")
    assert result.exit_code == 1 and "1 FAILED: planted." in result.stdout
    with Guard.from_file("turnseal.yml") as guard, guard.core.store.transaction() as tx:
        assert list(having("failed", doctor.latest(tx))) == ["planted"]
    for bad in ("doctor: {evry: 1h}", "doctor: {every: 1s}", "input_scanners: [{type: Nope}]"):
        Path("turnseal.yml").write_text(bad)
        assert cli("doctor").exit_code == 2
