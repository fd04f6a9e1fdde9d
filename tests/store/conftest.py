import os

import pytest

from tests.faults.cluster import new_database


@pytest.fixture
def empty_postgres():
    if not (server := os.environ.get("TURNSEAL_TEST_POSTGRES")):
        pytest.skip("set TURNSEAL_TEST_POSTGRES to a PostgreSQL URL")
    with new_database(server) as url:
        yield url
