import pytest
from click.testing import CliRunner

from turnseal.cli import main


@pytest.fixture
def run():
    return lambda *words: CliRunner().invoke(main, words, catch_exceptions=False)
