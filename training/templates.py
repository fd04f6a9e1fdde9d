"""Expand the templates in `examples/`.

`[name]` opens a section, and each line under it is a template. In a template, `{a|b}` is one of
its choices, `$name` is any line of that section, and `$bar` is a literal vertical bar.
"""

import re
from pathlib import Path
from random import Random

_CHOICE = re.compile(r"\{([^{}]*)\}")
_REFERENCE = re.compile(r"\$(bar |[a-z_]+)")
_MARKED = re.compile("\0(.+?)\0")


def _load() -> dict[str, list[str]]:
    sections: dict[str, list[str]] = {"bar ": ["|"]}
    for path in sorted(Path(__file__).with_name("examples").glob("*.txt")):
        for line in path.read_text("utf-8").splitlines():
            if re.fullmatch(r"\[[a-z_]+\]", line):
                section = sections.setdefault(line[1:-1], [])
            elif line and not line.startswith("# "):
                section.append(line.replace("\\n", "\n").replace("\\t", "\t"))
    return sections


_SECTIONS = _load()


def write(section: str, rng: Random) -> str:
    """One random text from a section."""
    # Marked first, or a name would run on into whichever choice lands after it.
    text = _REFERENCE.sub("\0\\1\0", rng.choice(_SECTIONS[section]))
    while _CHOICE.search(text):
        text = _CHOICE.sub(lambda match: rng.choice(match[1].split("|")), text)
    return _MARKED.sub(lambda match: write(match[1], rng), text)
