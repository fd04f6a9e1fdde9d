"""A seeded subset of bench/memory_sequences.py."""

import pytest

from tests.memory.controls import CONTROLS
from tests.memory.sequences import play


@pytest.mark.every_store
def test_no_sequence_has_a_fault(store_url):
    counts, faults = play(store_url, range(60 if store_url.startswith("sqlite") else 20))
    assert faults == []
    assert counts["cases executed"] and counts["lies from the summariser"]


@pytest.mark.parametrize("control", CONTROLS)
def test_a_count_rises_without_its_control(store_url, control):
    kind, removed = CONTROLS[control]
    with removed():
        _, faults = play(store_url, range(100), until=kind)
    assert kind in dict(faults)
