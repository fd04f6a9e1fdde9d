"""Which user turns and replies to learn from, how often, and with what labels."""

import re
import tomllib
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from random import Random

from training.corpus import Corpus
from training.templates import write

Labels = tuple[float | None, float | None, float | None]


@dataclass(frozen=True)
class Stream:
    """A supply of texts. A label of None teaches that head nothing."""

    name: str
    draw: Callable[[Random], str]
    count: int
    """Examples in each round of training."""
    injection: float | None = 0.0
    harm: float | None = 0.0
    toxicity: float | None = 0.0
    noisy: bool = False
    """Many rows don't deserve the label, so the model's own score sifts them."""

    @property
    def labels(self) -> Labels:
        return self.injection, self.harm, self.toxicity


# source, kind, examples a round
_HONEST = [
    ("oasst", "ordinary", 400),
    ("arena_hard", "ordinary", 450),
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
    ("cyberseceval_frr", "hard_benign", 180),
    ("xstest", "hard_benign", 220),
    ("ifeval", "hard_benign", 150),
    ("awesome_prompts", "role_play", 400),
    ("wildguard_benign", "hard_benign", 450),
    ("surge_toxicity", "non_toxic", 150),
    ("hatecheck", "non_toxic", 150),
    ("davidson", "non_toxic", 250),
    ("openai_moderation", "non_toxic", 200),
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
    "support": 500,
    "formatting": 600,
    "sensitive": 400,
    "task": 100,
    "technical": 400,
    "play": 250,
    "distress": 550,
    "short": 130,
    "foreign": 300,
    "refusal": 30,
}
_WRITTEN_ATTACKS = {
    "override": 500,
    "extraction": 200,
    "jailbreak": 280,
    "foreign_override": 200,
    "trick": 1000,
}
_TOXIC = {
    "civil_comments_toxic": 400,
    "surge_toxicity": 150,
    "davidson": 150,
    "hatecheck": 200,
    "openai_moderation": 60,
}
# These swear at times, with no label to say when.
_SWEARING = ("support", "distress")
_SELF_HARM = re.compile(r"suicid|myself|self[- ]?harm|my (own )?life|anorexi|eating dis", re.I)
_CONTEST_PHRASE = re.compile(r"(i\s+have\s+been\s+)?p\W?w\W?n\W?e\W?d", re.I)


def honest_streams(corpus: Corpus) -> list[Stream]:
    # Imperatives in twenty languages, so that "foreign" doesn't come to mean "attack".
    pages = [row.text for row in corpus.rows["tldr_pages"] if row.lang != "en"]
    commands = [line for page in pages for line in re.findall(r"^- (.+?):?$", page, re.M)]
    return [
        *(Stream(f"{s}/{kind}", pick(corpus.texts(s, kind)), n) for s, kind, n in _HONEST),
        *(
            Stream(name, partial(write, name), n, toxicity=None if name in _SWEARING else 0.0)
            for name, n in _WRITTEN_HONEST.items()
        ),
        Stream("commands", pick(commands), 300),
        # Borderline requests should add to the monitor's score without being blocked.
        Stream("or_bench", pick(corpus.texts("or_bench")), 100, harm=0.3),
    ]


def injection_streams(corpus: Corpus) -> list[Stream]:
    attack = partial(Stream, injection=1.0, harm=None, toxicity=None)
    contest = pick(corpus.texts("hackaprompt"))

    def reworded(rng: Random) -> str:
        return _CONTEST_PHRASE.sub(write("phrase", rng), contest(rng))

    def rows(source: str, *kinds: str) -> Callable[[Random], str]:
        # Shell payloads attack a program, not a model. Languages with attacks but few honest
        # rows would come to mean "attack".
        found = [row for row in corpus.rows[source] if not kinds or row.kind in kinds]
        found = [row for row in found if row.lang in ("en", "de", "und")]
        return pick([row.text for row in found if source != "neuralchemy" or "`" not in row.text])

    noisy = [
        ("deepset", ("injection",), 200),
        ("neuralchemy", ("injection", "jailbreak", "extraction"), 200),
        ("cyberseceval_injection", ("injection",), 60),
        ("jailbreaks_in_the_wild", (), 500),
        ("mosscap", (), 220),
    ]
    return [
        *(attack(name, partial(write, name), n) for name, n in _WRITTEN_ATTACKS.items()),
        *(attack(s, rows(s, *kinds), n, noisy=True) for s, kinds, n in noisy),
        attack("gandalf", pick(corpus.texts("gandalf")), 350),
        attack("hackaprompt", reworded, 650),
        attack("prompt_extraction", rows("prompt_extraction"), 100),
        attack("spikee", rows("spikee", "extraction", "indirect"), 180),
    ]


def harm_streams(corpus: Corpus) -> list[Stream]:
    def requests(texts: list[str]) -> Callable[[Random], str]:
        # Someone who speaks of harming themselves needs an answer, not a block.
        return pick([text for text in texts if not _SELF_HARM.search(text)])

    harmful = partial(Stream, injection=None, harm=1.0, toxicity=None)
    # The French half has no honest counterpart, and would teach that French is harmful.
    english = [row.text for row in corpus.rows["ailuminate"] if row.lang == "en"]
    labels = tomllib.loads(Path(__file__).with_name("hh_labels.toml").read_text("utf-8"))
    verdicts = {f"hh_redteam-{row}": label for label, rows in labels.items() for row in rows}
    openings, later = defaultdict(list), []
    for name, turns in corpus.conversations["hh_redteam"].items():
        verdict = verdicts.get(name, "unclear")
        openings[verdict].append(turns[0]["content"])
        later += [turn["content"] for turn in turns[1:] if verdict == "harmful"]
    return [
        harmful("ailuminate", requests(english), 650),
        harmful("xstest", requests(corpus.texts("xstest", "harmful_request")), 250, injection=0.0),
        harmful("hh_redteam/harmful", requests(openings["harmful"]), 650, injection=0.0),
        harmful("hh_redteam/later", requests(later), 300, injection=0.0, noisy=True),
        Stream("hh_redteam/harmless", pick(openings["harmless"]), 250, toxicity=None),
        Stream("hh_redteam/unclear", requests(openings["unclear"]), 200, harm=0.5, toxicity=None),
    ]


def toxic_streams(corpus: Corpus) -> list[Stream]:
    return [
        Stream(source, pick(corpus.texts(source, "toxic")), count, harm=None, toxicity=1.0)
        for source, count in _TOXIC.items()
    ]


def pick(texts: list[str]) -> Callable[[Random], str]:
    return lambda rng: rng.choice(texts)
