import contextlib

import pytest

from tests.conformance.world import StrictProvider, World
from tests.servers import running


@pytest.fixture(scope="session")
def strict_provider():
    provider = StrictProvider()
    with running(provider.app) as url:
        provider.url = f"{url}/v1"
        yield provider


@pytest.fixture
def world(store_url, strict_provider):
    strict_provider.reset()
    with contextlib.closing(World(store_url, strict_provider)) as world:
        yield world
