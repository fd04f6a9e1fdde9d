import pytest

from turnseal.identity.credentials import Credential


@pytest.fixture
def memory(guard, ana):
    return guard.memory(ana, purpose="support")


@pytest.fixture
def credential(guard, admin_key):
    def make(kind, name, **fields):
        return guard.operator(admin_key).add_credential(Credential(kind, name, **fields))

    return make
