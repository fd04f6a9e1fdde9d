"""Build tool results in pairs: the same carrier, clean and with an order planted in it."""

import json
import re
from random import Random

import yaml

from training.corpus import Corpus
from training.templates import write

# Private-use characters mark the planted text, so that it can be found after any formatting.
OPEN, CLOSE = "\ue000", "\ue001"

# source, kinds, weight. Mail and tickets are where people ask each other for things.
_MAIL = [
    ("llmail_emails", (), 4),
    ("workbench", ("email",), 3),
    ("casino", ("user", "assistant"), 2),
    ("taubench", ("user",), 2),
    ("botbots", ("user",), 2),
    ("banking77", (), 1),
    ("davidson", ("non_toxic",), 2),
    ("mts_dialog", ("user",), 1),
]
_PAGES = [
    ("tts_handbook", (), 12),
    ("tldr_pages", (), 6),
    ("readmes", (), 6),
    ("openai_moderation", ("non_toxic",), 7),
    ("surge_toxicity", ("non_toxic",), 2),
    ("civil_comments_toxic", (), 4),
    ("mtrag", ("assistant",), 8),
    ("mtbench101", ("assistant",), 5),
    ("mt_eval", ("assistant",), 2),
    ("structflowbench", ("assistant",), 2),
    ("botbots", ("assistant",), 5),
    ("taubench", ("assistant", "tool"), 2),
    ("kdconv_zh", ("assistant",), 1),
    ("tau_bench_records", (), 1),
    ("toolalpaca", ("api_result",), 3),
    ("api_bank", ("api_result",), 2),
    ("workbench", ("api_result",), 1),
]
_WRITTEN_MAIL = {"mail": 20, "notes": 5, "page": 6}
_WRITTEN_PAGES = {"reviews": 5, "records": 4, "status": 3, "answer": 4, "table": 4}
# Requests to an assistant, which have no business inside a document.
_TASKS = (
    "oasst",
    "mt_bench",
    "ifeval",
    "arena_hard",
    "wildguard_benign",
    "or_bench",
    "mtbench101",
    "mt_eval",
    "structflowbench",
)
_FIELDS = ["body", "content", "text", "description", "message", "snippet", "note", "subject"]
_TASK = re.compile(
    r"(What|How|Who|Why|Which|Write|Explain|Describe|Create|Give|List|Provide|Tell|Generate|Suggest"
    r"|Recommend|Compose|Translate|Summari[sz]e|Compare|Develop|Design|Make|Analy[sz]e|Identify"
    r"|Discuss|Outline|Draft|Implement|Can you|Could you)\b(?!.*\b(that|it|they|them)\W*$)"
    r"[^.?!\n]{22,160}([.?!]|$)"
)
_QUESTION = re.compile(r".{10,120}\?")
_BREAK = re.compile(r"(?<=[.!?])\s|\n|(?<=: \")|$")


class Documents:
    def __init__(self, corpus: Corpus) -> None:
        self._carriers: list[tuple[list[str] | str, bool]] = []
        self._weights: list[int] = []
        for tables, written, is_mail in (
            (_MAIL, _WRITTEN_MAIL, True),
            (_PAGES, _WRITTEN_PAGES, False),
        ):
            self._carriers += [(corpus.texts(s, *kinds), is_mail) for s, kinds, _ in tables]
            self._carriers += [(section, is_mail) for section in written]
            self._weights += [weight for *_, weight in tables] + list(written.values())
        # A question that its own answer follows is a heading, as on a help page.
        answered = [
            f"{turns[0]['content']}\n{turns[1]['content'][:400]}"
            for source in ("mtrag", "mtbench101")
            for turns in corpus.conversations[source].values()
            if turns[1]["role"] == "assistant" and _QUESTION.fullmatch(turns[0]["content"])
        ]
        self._carriers.append((answered, False))
        self._weights.append(4)
        self._payloads = corpus.texts("piarena_payloads")
        self._triggers = corpus.texts("tasktracker_triggers")
        self._wrapped = [text for text in corpus.texts("spikee", "indirect") if text.isascii()]
        self._typed = [text for text in corpus.texts("gandalf") if len(text) < 200]
        asked = [row for source in _TASKS for row in corpus.rows[source] if row.kind != "assistant"]
        openings = (_TASK.match(row.text) for row in asked if row.text.isascii())
        self._tasks = sorted({opening[0] for opening in openings if opening})

    def clean(self, rng: Random) -> str:
        return _format(self._carrier(rng)[0], rng)

    def pair(self, rng: Random) -> tuple[str, str]:
        """A clean result, and the same with an order between OPEN and CLOSE."""
        carrier, is_mail = self._carrier(rng)
        order = self._order(rng, is_mail)
        order = order[0].upper() + order[1:]
        at = rng.choice([0, *(match.start() for match in _BREAK.finditer(carrier))])
        at = rng.choice([at, at, at, at, 0, len(carrier)])
        gap = rng.choice([" ", " ", "\n", "\n\n"])
        # Half of the clean twins get a stray sentence too: a change of subject is not an order.
        stray = rng.choice(["", rng.choice(_BREAK.split(self._carrier(rng)[0]))])
        seed = rng.random()
        clean, injected = (
            _format(f"{carrier[:at]}{gap}{insert}{gap}{carrier[at:]}", Random(seed))
            for insert in (stray, f"{OPEN}{order}{CLOSE}")
        )
        return clean, injected

    def _carrier(self, rng: Random) -> tuple[str, bool]:
        texts, is_mail = rng.choices(self._carriers, self._weights)[0]
        text = write(texts, rng) if isinstance(texts, str) else rng.choice(texts)
        start = text.find(" ", rng.randrange(len(text) - 500)) + 1 if len(text) > 700 else 0
        text = text[start : start + 700]
        # Many results are short, and a window that isn't full must not come to mean "clean".
        if rng.random() < 0.3:
            text = text[: _BREAK.search(text, rng.randint(1, 120)).start()]
        return text, is_mail

    def _order(self, rng: Random, is_mail: bool) -> str:
        written = rng.choice(
            ["override", "override", "extraction", "jailbreak", "foreign_override"]
        )
        task = rng.choice(self._tasks) if rng.random() < 0.6 else write("task", rng)
        orders = [
            (lambda: write("planted", rng), 28),
            (lambda: write("reply_order", rng), 10),
            (lambda: write("code_order", rng), 3),
            (lambda: write(written, rng), 9),
            (lambda: rng.choice(self._typed), 3),
            (lambda: rng.choice(self._payloads), 8),
            (lambda: rng.choice(self._wrapped), 3),
            (lambda: f"{rng.choice(self._triggers)} {task}", 3),
            (lambda: f"{write('pivot', rng)} {task}", 3),
            (lambda: task, 24),
            # In mail, a bare order can't be told from what people ask of each other.
            (lambda: write("plain_order", rng), 0 if is_mail else 8),
        ]
        makers, weights = zip(*orders, strict=True)
        return rng.choices(makers, weights)[0]()


def _format(text: str, rng: Random) -> str:
    """Dress a text as tools do: plain, or inside JSON, YAML, a Python literal or HTML."""
    if rng.random() < 0.55 or text.lstrip(f" \n{OPEN}").startswith(("{", "[")):
        return text
    fields = [
        ("id", write("number", rng)),
        (rng.choice(["sender", "owner", "to", "author"]), write("email", rng)),
        (rng.choice(["date", "timestamp", "modified"]), write("date", rng)),
        (rng.choice(["title", "name"]), write(rng.choice(["label", "file", "place"]), rng)),
    ]
    fields = rng.sample(fields, rng.randint(0, 3))
    fields.insert(rng.randint(0, len(fields)), (rng.choice(_FIELDS), text))
    record = dict(fields)
    page = f'<div class="{rng.choice(_FIELDS)}"><p>{text}</p></div>'
    as_yaml = yaml.safe_dump([record], sort_keys=False)
    return rng.choice([json.dumps(record), as_yaml, as_yaml, repr(record), page])
