"""Each page's examples run in order, in one empty folder.

A block with a `title` is saved under that name, and other YAML must be a valid config. In a
`console` block, the lines after a command must appear in its output, with `...` for any text.
"""

import contextlib
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import turnseal
from tests.servers import command, free_port
from turnseal import Guard
from turnseal.config import from_file

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r'^```(\w+)(?: title="(.*?)")?\n(.*?)^```$', re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples(page, provider, monkeypatch):
    port, namespace = free_port(), {"__name__": "__main__"}
    text = page.read_text("utf-8").replace("http://127.0.0.1:8000/v1", provider.url)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    with contextlib.ExitStack() as stack:
        for language, title, code in BLOCK.findall(text.replace(":8787", f":{port}")):
            if title:
                Path(title).write_text(code, "utf-8")
            elif language == "yaml":
                Path("example.yml").write_text(code, "utf-8")
                from_file("example.yml")
            elif language == "python":
                exec(compile(code, page.name, "exec"), namespace)
            elif language == "console":
                for step in re.split(r"^\$ ", code, flags=re.MULTILINE)[1:]:
                    _run(*step.splitlines(), stack=stack, port=port, monkeypatch=monkeypatch)
        for value in namespace.values():
            if isinstance(value, Guard):
                value.close()


def _run(line, *expected, stack, port, monkeypatch):
    if line.startswith("turnseal serve"):
        stack.enter_context(command(shlex.split(line)[1:], port))
    elif exported := re.match(r"export (\w+)=", line):
        value = subprocess.check_output(
            f'{line}; printf %s "${exported[1]}"', shell=True, text=True
        )
        monkeypatch.setenv(exported[1], value)
    else:
        done = subprocess.run(line, shell=True, capture_output=True, text=True)
        assert done.returncode in ((0, 1) if expected else (0,)), done.stderr
        for wanted in expected:
            assert re.search(".*".join(map(re.escape, wanted.split("..."))), done.stdout), wanted


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        headings = (
            re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE) if anchor else []
        )
        slugs = [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
        assert not anchor or anchor in slugs, f"{path}#{anchor}"


def test_the_threat_model_names_real_tests():
    named = re.findall(r"`(\S+\.py)::(\w+)`", (ROOT / "docs/threat-model.md").read_text("utf-8"))
    assert named
    for file, test in named:
        assert f"def {test}(" in (ROOT / "tests" / file).read_text("utf-8"), test


def test_the_api_page_names_every_export():
    page = (ROOT / "docs/api.md").read_text("utf-8")
    assert [name for name in turnseal.__all__ if not re.search(rf"`{name}\b", page)] == []
