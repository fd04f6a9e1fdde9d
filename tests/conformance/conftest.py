import contextlib

import pytest

from tests.conformance.world import StrictProvider, World
from tests.servers import providing


@pytest.fixture(scope="session")
def strict_provider():
    with providing(StrictProvider()) as provider:
        yield provider


@pytest.fixture
def world(store_url, strict_provider):
    strict_provider.reset()
    with contextlib.closing(World(store_url, strict_provider)) as world:
        yield world
