import csv
import io
import json
import random
import re

import httpx
import pytest
from click.testing import CliRunner
from msgspec import structs

from bench.audit import fill
from tests.chat import Model
from turnseal import Denied, Principal, audit
from turnseal.audit import Query
from turnseal.cli import main
from turnseal.errors import InvalidInput, Unauthenticated
from turnseal.guard import audit_log
from turnseal.store.tenants import PROBE_TENANT

DAY = 86400


def every(operator, query):
    while True:
        page = operator.audit.search(query)
        yield from page.events
        if page.before is None:
            return
        query = structs.replace(query, before=page.before)


def exported(operator, **fields):
    text = "".join(operator.audit.export(Query(**fields), "jsonl"))
    return [json.loads(line) for line in text.splitlines()]


@pytest.mark.every_store
def test_pages_hold_exactly_what_matches(guard, store, root, key_for, monkeypatch):
    monkeypatch.setattr(audit_log, "PAGE", 4)
    monkeypatch.setattr(audit_log, "_EXPORT_PAGE", 3)
    pick, written = random.Random(0), []
    choices = {
        "tenant": ("a", "B", "c"),
        "kind": ("turn", "call", "kill"),
        "user": ("ana", "bob"),
        "conversation": ("conv_1", "conv_2"),
        "subject": ("x", "y"),
    }
    with store.transaction() as tx:
        for tenant in choices["tenant"]:
            tx.lock_tenant(tenant)  # now, since taking a lock sets `tx.now`
        now = tx.now
        for n in range(90):
            row = {name: pick.choice(values) for name, values in choices.items()}
            owner = Principal(row["user"], row["tenant"]).owner(tx)
            tx.now = now - (days := pick.randrange(2, 5)) * DAY  # so that many share a time
            audit.record(
                tx, owner, row["kind"], row["subject"], conversation=row["conversation"], n=n
            )
            written.append(row | {"days": days})
    operators = {"aBc": root, "aB": guard.operator(key_for("a", "B"))}
    for _ in range(40):
        reach = pick.choice(sorted(operators))
        among = choices | {"tenant": reach}
        asked = {name: pick.choice(values) for name, values in among.items() if pick.random() < 0.3}
        oldest = pick.choice((3, 4))
        times = {"since": f"{oldest}.5d", "until": "1d"}
        wanted = [
            n
            for n, row in enumerate(written)
            if asked.items() <= row.items() and row["tenant"] in reach and row["days"] <= oldest
        ]
        found = list(every(operators[reach], Query(**asked, **times)))
        assert sorted(event.detail["n"] for event in found) == wanted, asked
        assert [e.at for e in found] == sorted((e.at for e in found), reverse=True)
        assert all(event.user == written[event.detail["n"]]["user"] for event in found)
        rows = exported(operators[reach], **asked, **times)
        assert sorted(row["detail"]["n"] for row in rows) == wanted, asked


def test_no_search_reads_more_of_a_larger_log(guard, store, root):
    def steps(query):
        count = []
        with store.transaction() as tx:
            connection = tx._connection
        connection.set_progress_handler(lambda: count.append(1), 100)
        root.audit.search(structs.replace(query, until="1h"))
        connection.set_progress_handler(None, 0)
        return len(count)

    fill(store, 4000)
    turn = root.audit.search(Query(kind="turn", tenant="default")).events[0]
    queries = [
        *(Query(), Query(kind="kill"), Query(tenant="default"), Query("default", user="user-0")),
        *(Query("quiet", "turn"), Query("default", "turn", conversation=turn.conversation)),
        Query("default", "turn", subject=turn.subject),
    ]
    small = list(map(steps, queries))
    fill(store, 16_000)
    for query, before in zip(queries, small, strict=True):
        assert steps(query) < 1.6 * before + 5, query


def test_an_operator_reads_only_their_tenants(guard, root, key_for, write):
    for tenant in ("shop", "bank", PROBE_TENANT):
        write("kill", tenant=tenant, subject="same", conversation="conv_same")
    log = guard.operator(key_for("shop")).audit
    for query in (
        Query(),
        Query(user="ana"),
        Query(subject="same"),
        Query(conversation="conv_same"),
    ):
        assert {event.tenant for event in log.search(query).events} == {"shop"}
        assert "bank" not in "".join(log.export(query, "csv"))
        assert PROBE_TENANT not in {event.tenant for event in root.audit.search(query).events}
    for tenant in ("bank", "*"):
        with pytest.raises(Denied):
            log.search(Query(tenant=tenant))
        with pytest.raises(Denied):
            log.export(Query(tenant=tenant), "csv")


def test_reading_the_log_is_audited_without_naming_the_user(root, write, sql):
    write("kill", user="u-4471")
    root.audit.search(Query(user="u-4471"))
    root.audit.export(Query(tenant="shop", kind="kill"), "csv")
    root.audit.search(Query(tenant="nobody"))
    export, search = root.audit.search(Query(tenant="shop", kind="search")).events
    assert (export.detail["format"], export.detail["query"]["kind"]) == ("csv", "kill")
    assert (search.detail["by"], search.detail["query"]) == ("root", {"user": "<USER>"})
    assert not sql("SELECT 1 FROM principals WHERE tenant = 'nobody'")


def test_a_whole_export_has_every_event(guard, root, sql, ana):
    turn = guard.chat(ana, "hi", Model()).id
    rows = [(row["tenant"], row["seq"]) for row in exported(root)]
    assert sorted(rows) == sorted(sql("SELECT tenant, seq FROM audit_events"))
    for query in (Query(subject=turn), Query(subject=turn, user="ana")):
        assert [e.kind for e in root.audit.search(query).events] == ["turn", "received"]
    guard.erase(ana)
    found = root.audit.search(Query(user="ana", kind="turn")).events
    assert [(e.kind, e.user, e.detail) for e in found] == [("erased", "", {"was": "turn"})]


def test_revoking_a_credential_stops_its_export(guard, root, key_for, write, monkeypatch):
    monkeypatch.setattr(audit_log, "_EXPORT_PAGE", 1)
    write("kill", "kill")
    pieces = guard.operator(key_for("shop")).audit.export(Query(), "jsonl")
    next(pieces)
    root.revoke_credential("viewer of shop")
    with pytest.raises(Unauthenticated):
        next(pieces)


@pytest.mark.parametrize(
    "text",
    ["=1+1", "+1", "-1", "@SUM(A1)", " =1", "\t=1", "\r=1", "a\n=1", "a;=1", '";"=1', "\uff1d1"],
)
def test_no_cell_becomes_a_formula(root, write, text):
    write("alert", tenant=text, user=text, subject=text, conversation=text, reason=text)
    write("access", by=text, action="x")
    whole = "".join(root.audit.export(Query(), "csv"))
    rows = list(csv.DictReader(io.StringIO(whole)))
    assert [json.loads(r["detail"])["reason"] for r in rows if r["kind"] == "alert"] == [text]
    assert len(whole.splitlines()) == len(rows) + 1
    for delimiter in ",;\t":
        for row in csv.reader(io.StringIO(whole), delimiter=delimiter):
            assert not [cell for cell in row if re.match(r"\s*[-=+@\uff1d]", cell)]


def test_dates_and_times(store, root):
    with store.transaction() as tx:
        tx.now = 1772375400  # 2026-03-01 14:30 UTC
        audit.record(tx, tx.owner("shop"), "kill", "")

    def matches(**times):
        return bool(root.audit.search(Query(kind="kill", user=" ", **times)).events)

    assert matches(since="2026-03-01", until="2026-03-01")
    assert matches(since="2026-03-01T14:30", until="2026-03-01T16:31+02:00")
    assert not matches(until="2026-03-01T14:30Z")
    assert not matches(since="2026-03-02")


@pytest.mark.parametrize(
    "fields",
    [
        *({"kind": "cal"}, {"kind": "(expired)"}, {"since": "yesterday"}, {"before": "zz"}),
        *({"before": "c0"}, {"user": "a\0b"}, {"subject": "\ud800"}, {"tenant": "x" * 600}),
        *({"since": "1h", "until": "2h"}, {"user": 7}),
    ],
)
def test_a_bad_query_is_refused_at_once(root, fields):
    with pytest.raises(InvalidInput, match=next(iter(fields))):
        root.audit.export(Query(**fields), "csv")


def test_over_http(serve, key_for, write):
    write("kill", state="on", by="root")
    write("kill", tenant="bank")
    url, _ = serve()

    def get(path, key, **query):
        headers = {"x-api-key": key} if key else {}
        return httpx.get(f"{url}/api/operator/audit{path}", params=query, headers=headers)

    key = key_for("shop")
    page = get("", key, kind="kill").json()
    assert ([event["user"] for event in page["events"]], page["before"]) == (["ana"], None)
    export = get("/export", key, kind="kill", format="csv")
    assert export.headers["content-type"] == "text/csv; charset=utf-8"
    assert "The kill switch was put on by root." in export.text
    for path in ("", "/export"):
        assert get(path, None).status_code == 401
        assert get(path, "test-key").status_code == get(path, key, tenant="bank").status_code == 403
        assert (
            get(path, key, format="xls").status_code == get(path, key, knd="x").status_code == 400
        )


def test_from_the_command_line(store_url, key_for, write, monkeypatch):
    def run(*words):
        return CliRunner().invoke(main, ["audit", *words, "--store", store_url])

    write(*["alert"] * 51, reason="\x1b[2J")
    assert run("search").exit_code == run("export").exit_code == 2
    monkeypatch.setenv("TURNSEAL_OPERATOR_KEY", key_for("shop"))
    first = run("search", "--kind", "alert").stdout
    last = run("search", "--kind", "alert", "--json", "--before", first.split()[-1]).stdout
    assert len(json.loads(last)["events"]) == 1
    table = run("export", "--kind", "alert", "--format", "csv").stdout
    assert len(table.splitlines()) == 52
    assert "\x1b" not in first + table + run("export").stdout
