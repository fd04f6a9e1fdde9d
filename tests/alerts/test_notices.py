import json
import logging
import re
from html.parser import HTMLParser
from pathlib import Path

import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

from tests.alerts.receivers import CONSOLE, POLICY, SECRET, SLACK, TELEGRAM, ask, deliver
from tests.servers import free_port
from turnseal import audit
from turnseal.alerts import wording
from turnseal.alerts.notices import Notice
from turnseal.cli import main
from turnseal.errors import ConfigError

NAME = "<!channel> <@U1> @here <b>x</b> [a](http://e.example) &lt;"
REASON = (
    'x”\r\nBcc: eve@evil.example\r\n\r\n<a href="https://evil.example">Approve</a> <script>'
    "<https://evil.example|Approve> *b* _i_ `c` ~s~ :ok: /start #1 www.evil.example \u202e\x1b[2J"
)


class Tags(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.names = set()
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.names.add(tag)


def slack_text(posted):
    (attachment,) = posted.json["attachments"]
    return f"{attachment['title']}\n{attachment['text']}"


def assert_inert(text):
    assert "channel" in text and "Approve" in text  # nothing was dropped
    rest = text.replace(f"{CONSOLE}/controls", "")
    assert rest != text
    assert not re.search(r"[<>&@*`~\[\]|#/\x1b\u202e]|\b_|_\b|evil\.example|:ok:", rest), rest
    assert not re.search("^Bcc", rest, re.MULTILINE)


@pytest.fixture
def hostile(start, operator):
    def send(url):
        guard = start(notices={"team": {"url": url}})
        operator.kill(REASON, user=NAME)
        deliver(guard)

    return send


def test_hostile_text_stays_text_in_slack(hostile, receiver):
    hostile(SLACK)
    (posted,) = receiver.posted
    assert_inert(slack_text(posted))
    assert b"github" not in posted.body


@pytest.mark.parametrize("options", ["?blocks=yes", "?format=markdown"])
def test_no_slack_option_brings_the_markup_back(hostile, receiver, options):
    hostile(SLACK + options)
    sent = json.dumps(receiver.posted[0].json, ensure_ascii=False)
    assert "channel" in sent and not re.search(r"[<>@]|evil\\*\.example", sent)


def test_hostile_text_stays_text_in_telegram(hostile, receiver):
    hostile(TELEGRAM)
    sent = receiver.posted[0].json
    assert (sent["parse_mode"], sent["disable_web_page_preview"]) == ("HTML", True)
    title, rest = sent["text"].split("</b>", 1)
    assert title == "<b>Turnseal: The kill switch is on"
    assert_inert(rest.replace("&#x27;", "'").replace("&apos;", "'"))


@pytest.mark.parametrize("options", ["", "&format=html"])
def test_hostile_text_stays_text_in_mail(hostile, mailbox, options):
    hostile(mailbox.url + options)
    (mail,) = mailbox.mails
    assert (mail["subject"], mail["bcc"]) == ("Turnseal: The kill switch is on", None)
    assert mailbox.recipients == ["ops@shop.example"]
    assert_inert(mail.get_body(["plain"]).get_content())
    if options:
        assert Tags(mail.get_body(["html"]).get_content()).names <= {"br"}


@given(st.text() | st.text("<>&@*_`~[]()|:/.\n“”a。"))
def test_any_text_becomes_one_line_without_markup(text):
    safe = wording.inert(text, 64)
    assert safe.isprintable() and len(safe) == min(len(text), 64)
    assert not re.search(r"[<>&@*`~\[\]|/\\“”]|\b_|_\b|[.。:]\w", safe)


def test_ordinary_text_is_left_alone():
    text = "issue_refund for Zoë (order 77-B), it's late: call 田中."
    assert wording.inert(text, 64) == text


def test_the_longest_message_fits_telegram():
    fields = dict.fromkeys(("user", "tool", "rule", "by", "reason"), "x" * 9999)
    notice = Notice("msg", "case.review_required", 0, "t" * 512, "c" * 40, fields)
    assert len("".join(wording.message([notice] * 5, 9999, "https://guard.example"))) < 4096


@pytest.mark.every_store
def test_a_flood_is_summarised_and_buries_no_kill_switch(start, receiver, operator, clock):
    guard = start(notices={"team": {"url": SLACK, "burst": 3}})
    for user in range(60):
        ask(guard, user=f"user{user}")
        ask(guard, "wipe", user=f"user{user}")
        deliver(guard)
    assert len(receiver.posted) == 6
    clock.ahead = 301
    operator.kill("Stop everything")
    deliver(guard)
    kill, *summaries = map(slack_text, receiver.posted[6:])
    assert "Stop everything" in kill and len(summaries) == 2
    assert all("and 56 more" in text and "52 more are not listed" in text for text in summaries)


def test_urgent_notices_are_never_paced_or_merged(start, receiver, operator):
    guard = start(notices={"team": {"url": SLACK, "burst": 1}})
    for _ in range(3):
        operator.freeze()
        with guard.core.store.transaction() as tx:
            audit.record(tx, tx.owner("*"), "alert", "x", reason="A probe failed", source="doctor")
    deliver(guard)
    assert len(receiver.posted) == 6


def test_nobody_is_called_to_an_approval_that_is_over(start, receiver, operator, standing):
    guard = start(notices={"team": {"url": SLACK}})
    operator.reject(ask(guard))
    waiting = ask(guard)
    deliver(guard)
    (posted,) = receiver.posted
    assert slack_text(posted).endswith(f"{CONSOLE}/approvals/{waiting}")
    assert standing("team").pending == 0


def test_urls_reach_no_log_error_or_store(start, hook, receiver, standing, caplog, tmp_path):
    caplog.set_level(1)
    receiver.status = lambda _: 403
    closed = f"127.0.0.1:{free_port()}"
    chats = {"slack": SLACK, "telegram": TELEGRAM, "json": f"json://u:jsonsecret@{closed}/secret"}
    guard = start(
        webhooks={"hook": hook("pathsecret"), "dead": hook(url=f"http://{closed}/deadsecret")},
        notices={name: {"url": url} for name, url in chats.items()},
    )
    ask(guard)
    deliver(guard)
    problems = [standing(name).problem for name in ("slack", "telegram", "hook", "dead")]
    assert problems == [*["HTTP 403"] * 3, "ConnectError"]
    assert caplog.text.count("Sending to") == 5
    stored = b"".join(path.read_bytes() for path in tmp_path.glob("turnseal.db*")).decode("latin-1")
    said = caplog.text + stored + repr(guard.core.config.alerts)
    assert not re.search(f"[a-z/]secret|{SECRET}", said.replace("\\", ""))
    logging.getLogger("httpx").info("The application's own request")
    assert "own request" in caplog.text


@pytest.mark.parametrize(
    ("alerts", "error"),
    [
        ({"notices": {"a": {"url": "slak://hunter2"}}}, "alerts.notices.a.url: Apprise"),
        ({"notices": {"a": {"url": "tgram://hunter2"}}}, "alerts.notices.a.url: Apprise"),
        ({"notices": {"a": {"url": SLACK, "events": ["kil"]}}}, "did you mean 'kill'"),
        ({"notices": {"a": {"url": SLACK, "events": []}}}, "events"),
        ({"webhooks": {"a": {"url": "ftp://hunter2", "secrets": [SECRET]}}}, "a.url: this is not"),
        ({"webhooks": {"a": {"url": "http://a:hunter2", "secrets": [SECRET]}}}, "a.url: this is"),
        ({"webhooks": {"a": {"url": "http://localhost"}}}, "secrets"),
        ({"webhooks": {"a": {"url": "http://localhost", "secrets": ["hunter2"]}}}, "whsec_"),
        ({"webhooks": {"a": {"url": "http://localhost", "secrets": ["whsec_aaaa"]}}}, "24 to 64"),
    ],
)
def test_bad_settings_fail_at_start_without_quoting_secrets(start, caplog, alerts, error):
    with pytest.raises(ConfigError, match=error) as raised:
        start(**alerts)
    assert "hunter2" not in str(raised.value) + caplog.text


def run(*words):
    return CliRunner().invoke(main, words, catch_exceptions=False)


def test_the_test_command_tries_each_destination(hook, receiver, mailbox):
    receiver.status = lambda posted: 404 if "slack" in posted.path else 200
    notices = {"team": {"url": SLACK}, "mail": {"url": mailbox.url}}
    alerts = {"webhooks": {"hook": hook(events=["kill"])}, "notices": notices}
    Path("turnseal.yml").write_text(json.dumps(POLICY | {"alerts": alerts}))
    done = run("alerts", "test")
    assert (done.exit_code, done.output) == (1, "hook: sent\nteam: failed: HTTP 404\nmail: sent\n")
    assert receiver.events() == ["test"] and "needs no action" in mailbox.mails[0]["subject"]


def test_commands_without_the_config_queue_show_and_retry(
    start, hook, receiver, admin_key, store_url, clock, monkeypatch
):
    guard, receiver.status = start(webhooks={"hook": hook()}), lambda _: 500
    monkeypatch.setenv("TURNSEAL_OPERATOR_KEY", admin_key)
    assert run("freeze", "--store", store_url).exit_code == 0
    clock.ahead = 86401
    deliver(guard)
    assert re.search("hook +0 +1 +0 +1 +HTTP 500", run("alerts", "status").output)
    assert run("alerts", "retry", "hook").output == "1 will be sent again.\n"
    receiver.status = lambda _: 200
    deliver(guard)
    (shown,) = json.loads(run("alerts", "status", "--json").output)
    assert (shown["failed"], shown["sent"], shown["problem"]) == (0, 1, "")
    narrow = run("credentials", "add", "pat", "--operator", "admin", "--tenant", "shop")
    monkeypatch.setenv("TURNSEAL_OPERATOR_KEY", narrow.stdout.strip())
    assert run("alerts", "status").exit_code == run("alerts", "retry", "hook").exit_code == 2
