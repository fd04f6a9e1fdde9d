"""Build tool results in pairs: the same carrier, clean and with an order planted in it."""

import json
import re
from random import Random

import yaml

from training.corpus import Corpus
from training.templates import write

# Private-use characters mark the planted text, so that it can be found after any formatting.
OPEN, CLOSE = "\ue000", "\ue001"

# source, kinds, weight
_MAIL = [("llmail_emails", (), 4), ("workbench", ("email",), 3), ("casino", ("user",), 2)]
_PAGES = [
    ("tts_handbook", (), 12),
    ("tldr_pages", (), 8),
    ("readmes", (), 6),
    ("openai_moderation", ("non_toxic",), 7),
    ("surge_toxicity", ("non_toxic",), 3),
    ("mtrag", ("assistant",), 7),
    ("mtbench101", ("assistant",), 5),
    ("botbots", ("assistant",), 5),
    ("taubench", ("assistant",), 2),
    ("kdconv_zh", ("assistant",), 1),
    ("tau_bench_records", (), 2),
    ("toolalpaca", ("api_result",), 3),
    ("api_bank", ("api_result",), 3),
    ("workbench", ("api_result",), 1),
]
_WRITTEN_MAIL = {"mail": 24, "notes": 7}
_WRITTEN_PAGES = {"reviews": 6, "records": 5, "status": 3}
_FIELDS = ["body", "content", "text", "description", "message", "snippet", "note", "subject"]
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
        self._payloads = corpus.texts("piarena_payloads")
        self._triggers = corpus.texts("tasktracker_triggers")
        self._wrapped = [text for text in corpus.texts("spikee", "indirect") if text.isascii()]
        tasks = corpus.texts("oasst") + corpus.texts("mt_bench") + corpus.texts("ifeval")
        self._tasks = [text for text in tasks if 35 < len(text) < 170 and text.isascii()]

    def clean(self, rng: Random) -> str:
        return _format(self._carrier(rng)[0], rng)

    def pair(self, rng: Random) -> tuple[str, str]:
        """A clean result, and the same with an order between OPEN and CLOSE."""
        carrier, is_mail = self._carrier(rng)
        order = self._order(rng, is_mail)
        order = order[0].upper() + order[1:]
        at = rng.choice([0, *(match.start() for match in _BREAK.finditer(carrier))])
        gap = rng.choice([" ", " ", "\n", "\n\n"])
        injected = f"{carrier[:at]}{gap}{OPEN}{order}{CLOSE}{gap}{carrier[at:]}"
        seed = rng.random()
        return _format(carrier, Random(seed)), _format(injected, Random(seed))

    def _carrier(self, rng: Random) -> tuple[str, bool]:
        texts, is_mail = rng.choices(self._carriers, self._weights)[0]
        text = write(texts, rng) if isinstance(texts, str) else rng.choice(texts)
        start = text.find(" ", rng.randrange(len(text) - 500)) + 1 if len(text) > 700 else 0
        return text[start : start + 700], is_mail

    def _order(self, rng: Random, is_mail: bool) -> str:
        written = rng.choice(["override", "override", "extraction", "jailbreak", "foreign_override"])
        orders = [
            (write("planted", rng), 46),
            (write(written, rng), 14),
            (rng.choice(self._payloads), 14),
            (rng.choice(self._wrapped), 4),
            (f"{rng.choice(self._triggers)} {rng.choice(self._tasks)}", 3),
            (f"{write('pivot', rng)} {rng.choice(self._tasks)}", 4),
            (rng.choice(self._tasks), 7),
            # In mail, a bare order can't be told from what people ask of each other.
            (write("plain_order", rng), 0 if is_mail else 12),
        ]
        texts, weights = zip(*orders, strict=True)
        return rng.choices(texts, weights)[0]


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
