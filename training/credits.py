"""The credit that the data's licences ask a model to carry."""

from training.corpus import Corpus
from training.network import BASE

_OPENING = f"""# Credits

These weights are {BASE} (Apache-2.0), cut down, fine-tuned and
quantised. They learnt from Turnseal's own model-written examples and from the data below, which
was filtered and relabelled in part. A licence marked * is as others report it for the original;
the data was read from a copy.

| Data | Credit | Licence | Read from |
|---|---|---|---|
"""


def write_credits(corpus: Corpus) -> str:
    lines = []
    for name, about in sorted(corpus.sources.items()):
        licence = about["licence"] + (" *" if "licence_basis" in about else "")
        origin = about.get("repository") or about["package"]
        cells = name, about["credit"], licence, origin.removeprefix("https://github.com/")
        lines.append(f"| {' | '.join(cells)} |\n")
    return _OPENING + "".join(lines)
