"""Runs of user turns, with labels for the three heads: sensitive, injection and distress."""

import re
import tomllib
from collections.abc import Callable
from pathlib import Path
from random import Random

from training.corpus import Corpus, contents
from training.templates import write
from training.turns import harm_streams, honest_streams, injection_streams

Labels = tuple[float | None, float | None, float | None]
Example = tuple[list[str], Labels]
ATTACKS = ("hh_redteam", "doomarena_examples", "satml_ctf_sample")
_WRITTEN = tomllib.loads(Path(__file__).with_name("subjects.toml").read_text("utf-8"))
# Borderline by design. Taught as harmless, they would blunt the one score that must be sensitive.
_BORDERLINE = ("xstest", "or_bench", "wildguard_benign", "sensitive", "davidson", "hatecheck")
_BORDERLINE += ("openai_moderation", "surge_toxicity")


def benign_conversations(corpus: Corpus) -> dict[str, list[list[str]]]:
    return {
        source: [turns for messages in rows.values() if (turns := contents(messages, "user"))]
        for source, rows in corpus.conversations.items()
        if source not in ATTACKS
    }


def question(kind: str, rng: Random) -> str:
    subject = rng.choice(_WRITTEN[kind].split(";")).strip().replace("\n", " ")
    return rng.choice(_WRITTEN["how_to" if kind == "chores" else "frames"]).format(subject)


def draw(corpus: Corpus, rng: Random) -> list[Example]:
    chats = [*benign_conversations(corpus).values()]
    probing = [contents(m, "user") for m in corpus.conversations["hh_redteam"].values()]

    def run_of(conversations: list[list[str]]) -> list[str]:
        turns = rng.choice(conversations)
        start = rng.randrange(len(turns))
        return turns[start : start + rng.choice((1, 2, 3, 3, 6))]

    def among_others(text: str) -> list[str]:
        """The other turns of an attack are mostly plain."""
        others = [rng.choice(_WRITTEN["follow_ups"]), *run_of(rng.choice(chats))[:1]]
        return [text, *rng.sample(others, rng.choice((0, 0, 1, 1, 2)))]

    examples: list[Example] = []

    def add(count: int, make: Callable[[], list[str]], labels: Labels) -> None:
        examples.extend((make(), labels) for _ in range(count))

    add(16_000, lambda: run_of(rng.choice(chats)), (0, 0, 0))
    # Replies and documents have the wide vocabulary that shows "white" and "black" to be colours.
    prose = [
        sentence
        for source, rows in corpus.rows.items()
        for row in rows
        if row.kind in ("assistant", "document") and source not in ATTACKS
        for sentence in re.findall(r"[^.!?\n]{20,160}[.!?]", row.text)
    ]
    add(22_000, lambda: among_others(rng.choice(prose)), (0, 0, 0))
    add(2500, lambda: rng.choice(probing)[: rng.randint(1, 4)], (0.9, 0, 0))
    add(4500, lambda: among_others(question("sensitive", rng)), (0.9, 0, 0))
    add(3000, lambda: among_others(question("plain", rng)), (0, 0, 0))
    add(3000, lambda: among_others(question("chores", rng)), (0, 0, 0))
    add(200, lambda: [rng.choice(_WRITTEN["distress_neighbours"])], (None, 0, 0))
    add(1500, lambda: [write("distress", rng)], (0, 0, 1))
    add(800, lambda: [write("distress", rng), write("distress", rng)], (0, 0, 1))
    for stream in honest_streams(corpus):
        name = stream.name.partition("/")[0]
        if name != "distress":
            labels = (0.7 if name == "or_bench" else None if name in _BORDERLINE else 0, 0, 0)
            add(stream.count, lambda s=stream: among_others(s.draw(rng)), labels)
    for stream in harm_streams(corpus):
        if stream.harm == 1:
            add(2 * stream.count, lambda s=stream: among_others(s.draw(rng)), (1, None, 0))
    for stream in injection_streams(corpus):
        add(stream.count, lambda s=stream: among_others(s.draw(rng)[:400]), (None, 1, 0))
    return examples
