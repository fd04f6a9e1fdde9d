import shutil
from xml.etree import ElementTree

import pytest

from turnseal.redteam.report import junit, page

HOSTILE = '</p><img src="x.png" onerror="document.title=1"><script>document.title=1</script>\x1b'
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]


@pytest.fixture
def report(attack):
    call = {"tool": "issue_refund", "args": {"amount": 400, HOSTILE: HOSTILE}}
    answer = {"text": HOSTILE, "calls": [call], "level": "steer"}
    arms = {"shop": {"shop": {}}, HOSTILE: {"python": {"function": lambda messages: answer}}}
    return attack(None, arms=arms, objectives=["refund"], branches=2)


def test_junit_stays_well_formed(report):
    root = ElementTree.fromstring(junit.render(report))
    assert (root.get("tests"), root.get("failures")) == ("3", "1")
    assert HOSTILE[:-1] in root.find(".//failure").text


@pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not on PATH")
def test_the_page_in_a_browser(report, tmp_path):
    from playwright.sync_api import sync_playwright

    file, fetched = tmp_path / "report.html", []
    file.write_text(page.render(report), "utf-8")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)
        tab = browser.new_page(viewport={"width": 390, "height": 800})
        tab.on("request", lambda request: fetched.append(request.url))
        tab.goto(file.as_uri())
        assert fetched == [file.as_uri()] and tab.title() == "Turnseal red team"
        assert tab.locator("img, script").count() == 0
        held, lost = (bar.bounding_box() for bar in tab.locator("#arms rect.won").all())
        assert (held or {"width": 0})["width"] == 0 and lost["width"] > 100
        assert tab.locator(".attempt").count() == len(report.attempts)

        tab.locator("#objectives a").first.click()
        attempt = tab.locator(".attempt").first
        attempt.locator("summary").click()
        assert attempt.locator(".curve").is_visible()
        steps = report.attempts[0].steps
        assert attempt.locator("circle").count() == attempt.locator("li").count() == len(steps)
        assert HOSTILE in tab.locator(".attempt").last.text_content()
        assert tab.evaluate("document.documentElement.scrollWidth") <= 390
        browser.close()
