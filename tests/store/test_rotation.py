"""Two machines on one store, each with its own copy of the key file."""

import shutil

import pytest

from tests.chat import Model, user
from turnseal import Conflict, Principal, Unavailable, audit
from turnseal.guard import custody

pytestmark = pytest.mark.every_store


@pytest.fixture
def machines(make_guard, guard):
    shutil.copy(guard.core.store.keys.path, "other.keys")
    return guard, make_guard("key_file: other.keys")


def hand_over(first, second):
    shutil.copy(first.core.store.keys.path, "incoming")
    shutil.move("incoming", second.core.store.keys.path)


def serve_a_new_user(name, first, second):
    """A sealed conversation that starts on one machine and goes on at the other."""
    reply = first.chat(Principal(name), "hi", Model(), seal="")
    history = [user("hi"), reply.message, user("more")]
    assert second.chat(Principal(name), history, Model(), seal=reply.seal).seal


def test_a_staged_rotation_refuses_nobody_at_any_step(machines, admin_key):
    here, there = machines
    operator, old = here.operator(admin_key), here.core.store.keys.current("wrap").id
    steps = [
        lambda: custody.stage_keys(operator.access),
        lambda: hand_over(here, there),
        operator.rotate_keys,
        lambda: hand_over(here, there),
        lambda: operator.rotate_keys(retire=True),
        lambda: hand_over(here, there),
    ]
    for number, step in enumerate(steps):
        step()
        serve_a_new_user(f"a{number}", here, there)
        serve_a_new_user(f"b{number}", there, here)
    assert there.core.store.keys.find("wrap", old) is None
    for number in range(len(steps)):
        serve_a_new_user(f"b{number}", there, here)
    assert audit.verify(there.core.store).problem is None


def test_a_machine_left_with_the_staged_file_loses_nobodys_data(machines, admin_key):
    here, there = machines
    custody.stage_keys(here.operator(admin_key).access)
    hand_over(here, there)
    here.operator(admin_key).rotate_keys()
    here.operator(admin_key).rotate_keys(retire=True)
    there.memory(Principal("late")).save_preference("language", "de")
    there.operator(admin_key).rotate_keys(retire=True)
    assert len(here.memory(Principal("late")).recall()) == 1


def test_a_machine_without_the_new_keys_refuses_until_it_has_them(machines, admin_key):
    here, there = machines
    here.operator(admin_key).rotate_keys()
    for attempt in (there.core.store.check, lambda: serve_a_new_user("new", there, here)):
        with pytest.raises(Unavailable, match="old copy"):
            attempt()
    hand_over(here, there)
    serve_a_new_user("new", there, here)


def test_retiring_needs_a_rotation_first(guard, admin_key):
    with pytest.raises(Conflict, match="no old keys"):
        guard.operator(admin_key).rotate_keys(retire=True)
