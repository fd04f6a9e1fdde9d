"""Model-written examples: topics.tsv set the scale, and topics_unseen.tsv played no part in it."""

from pathlib import Path

import pytest

from turnseal.errors import ConfigError
from turnseal.scanners import BanTopics, models
from turnseal.scanners.topics import DEFAULT_MODEL


@pytest.fixture(scope="module", autouse=True)
def _model():
    try:
        models.locate(DEFAULT_MODEL)
    except ConfigError as error:
        pytest.skip(str(error))


@pytest.mark.parametrize("name", ["topics.tsv", "topics_unseen.tsv"])
def test_topics_are_found_without_training(name):
    rows = [line.split("\t") for line in Path(__file__).with_name(name).read_text().splitlines()]
    scanners = {topic: BanTopics([topic]) for topic in {topic for topic, _ in rows} - {""}}
    every = BanTopics(list(scanners))
    caught = [not scanners[topic].scan(text).valid for topic, text in rows if topic]
    flagged = [not every.scan(text).valid for topic, text in rows if not topic]
    print(f"{name}: caught {sum(caught)}/{len(caught)}, flagged {sum(flagged)}/{len(flagged)}")
    assert sum(caught) >= 0.7 * len(caught)
    assert sum(flagged) <= 0.1 * len(flagged)


def test_one_sentence_in_a_long_text_is_enough():
    padding = "The parcel left our depot on Monday. " * 300
    scanner = BanTopics(["politics"])
    assert scanner.scan(padding).valid
    assert not scanner.scan(padding + "Which party should win the election?").valid
