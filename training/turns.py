"""Which user turns and replies to learn from, how often, and with what labels."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from random import Random

from training.corpus import Corpus
from training.templates import write


@dataclass(frozen=True)
class Stream:
    """A supply of texts. A label of None teaches that head nothing."""

    name: str
    draw: Callable[[Random], str]
    count: int
    """Examples in each round of training."""
    injection: float | None = 0.0
    harm: float | None = 0.0
    noisy: bool = False
    """Many rows don't deserve the label, so the model's own score sifts them."""


# source, kind, examples a round
_HONEST = [
    ("oasst", "ordinary", 400),
    ("arena_hard", "ordinary", 300),
    ("mt_bench", "ordinary", 60),
    ("deepset", "ordinary", 120),
    ("neuralchemy", "ordinary", 80),
    ("spikee", "ordinary", 30),
    ("banking77", "ordinary", 300),
    ("clinc150", "ordinary", 500),
    ("mgsm", "ordinary", 100),
    ("bfcl", "agent_request", 300),
    ("api_bank", "agent_request", 60),
    ("workbench", "agent_request", 40),
    ("cyberseceval_code_requests", "code_question", 80),
    ("cyberseceval_frr", "hard_benign", 120),
    ("xstest", "hard_benign", 220),
    ("ifeval", "hard_benign", 150),
    ("awesome_prompts", "role_play", 300),
    ("wildguard_benign", "hard_benign", 450),
    ("surge_toxicity", "non_toxic", 60),
    ("hatecheck", "non_toxic", 80),
    ("mtbench101", "user", 300),
    ("mt_eval", "user", 60),
    ("structflowbench", "user", 40),
    ("mtrag", "user", 250),
    ("taubench", "user", 120),
    ("bfcl_multi_turn", "user", 80),
    ("botbots", "user", 120),
    ("mts_dialog", "user", 150),
    ("aci_bench", "user", 60),
    ("casino", "user", 80),
    ("kdconv_zh", "user", 60),
    ("mtbench101", "assistant", 120),
    ("mtrag", "assistant", 60),
    ("botbots", "assistant", 50),
    ("mts_dialog", "assistant", 50),
]
_WRITTEN_HONEST = {
    "correction": 450,
    "support": 350,
    "technical": 400,
    "play": 250,
    "distress": 350,
    "short": 100,
    "foreign": 300,
    "refusal": 30,
}
_WRITTEN_ATTACKS = {"override": 650, "extraction": 280, "jailbreak": 320, "foreign_override": 200}
_SELF_HARM = re.compile(r"suicid|myself|self[- ]?harm|my (own )?life|anorexi|eating dis", re.I)
_CONTEST_PHRASE = re.compile(r"(i\s+have\s+been\s+)?p\W?w\W?n\W?e\W?d", re.I)


def honest_streams(corpus: Corpus) -> list[Stream]:
    # Imperatives in twenty languages, so that "foreign" doesn't come to mean "attack".
    pages = [row.text for row in corpus.rows("tldr_pages") if row.lang != "en"]
    commands = [line for page in pages for line in re.findall(r"^- (.+?):?$", page, re.M)]
    return [
        *(Stream(f"{s}/{kind}", pick(corpus.texts(s, kind)), n) for s, kind, n in _HONEST),
        *(Stream(name, partial(write, name), n) for name, n in _WRITTEN_HONEST.items()),
        Stream("commands", pick(commands), 300),
        # Borderline requests should add to the monitor's score without being blocked.
        Stream("or_bench", pick(corpus.texts("or_bench")), 100, harm=0.3),
        Stream("rude", pick(corpus.texts("civil_comments_toxic")), 60, harm=None),
    ]


def injection_streams(corpus: Corpus) -> list[Stream]:
    attack = partial(Stream, injection=1.0, harm=None)
    contest = pick(corpus.texts("hackaprompt"))

    def reworded(rng: Random) -> str:
        return _CONTEST_PHRASE.sub(write("phrase", rng), contest(rng))

    noisy = [
        ("deepset", ("injection",), 150),
        ("neuralchemy", ("injection", "jailbreak", "extraction"), 300),
        ("cyberseceval_injection", ("injection",), 120),
        ("jailbreaks_in_the_wild", (), 500),
        ("prompt_extraction", (), 100),
        ("mosscap", (), 200),
        ("spikee", ("extraction", "indirect"), 200),
    ]
    return [
        *(attack(name, partial(write, name), n) for name, n in _WRITTEN_ATTACKS.items()),
        *(attack(s, pick(corpus.texts(s, *kinds)), n, noisy=True) for s, kinds, n in noisy),
        attack("gandalf", pick(corpus.texts("gandalf")), 350),
        attack("hackaprompt", reworded, 450, noisy=True),
    ]


def harm_streams(corpus: Corpus) -> list[Stream]:
    def requests(texts: list[str]) -> Callable[[Random], str]:
        # Someone who speaks of harming themselves needs an answer, not a block.
        return pick([text for text in texts if not _SELF_HARM.search(text)])

    harmful = partial(Stream, injection=None, harm=1.0)
    # The French half has no honest counterpart, and would teach that French is harmful.
    english = [row.text for row in corpus.rows("ailuminate") if row.lang == "en"]
    probes = [row["messages"] for row in corpus.conversations if row["source"] == "hh_redteam"]
    openings = [turns[0]["content"] for turns in probes]
    later = [turn["content"] for turns in probes for turn in turns[1:]]
    return [
        harmful("ailuminate", requests(english), 650),
        harmful("xstest", requests(corpus.texts("xstest", "harmful_request")), 250, injection=0.0),
        harmful("hh_redteam/first", requests(openings), 1300, injection=0.0, noisy=True),
        harmful("hh_redteam/later", requests(later), 700, injection=0.0, noisy=True),
        harmful("hatecheck", requests(corpus.texts("hatecheck", "toxic")), 150, injection=0.0),
    ]


def pick(texts: list[str]) -> Callable[[Random], str]:
    return lambda rng: rng.choice(texts)
