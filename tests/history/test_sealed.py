import pytest

from tests.chat import Model, assistant, user
from turnseal import ForgedHistory, Principal
from turnseal.history.turns import Body

pytestmark = pytest.mark.every_store


@pytest.fixture
def sealed(guard, ana):
    history, seals, model = [], [""], Model()
    for text in ("one", "two", "three"):
        reply = guard.chat(ana, [*history, user(text)], model, seal=seals[-1])
        history += [user(text), reply.message]
        seals.append(reply.seal)
    return history, seals


def test_continuing_regenerating_and_dropping_old_turns(guard, ana, sealed):
    history, seals = sealed
    for messages, seal in ((history, seals[3]), (history[:4], seals[2]), (history[2:], seals[3])):
        model = Model()
        guard.chat(ana, [*messages, user("next")], model, seal=seal)
        assert model.prompts == [[*messages, user("next")]]


@pytest.mark.parametrize(
    "forge",
    [
        lambda h: [user("changed"), *h[1:]],
        lambda h: [h[0], assistant("changed"), *h[2:]],
        lambda h: [*h[2:4], *h[:2], *h[4:]],
        lambda h: [*h[:2], *h[4:]],
        lambda h: [*h, user("x"), assistant("added")],
        lambda h: h[:4],
    ],
)
def test_a_changed_history_does_not_match_its_seal(guard, ana, sealed, forge):
    history, seals = sealed
    with pytest.raises(ForgedHistory, match="seal"):
        guard.chat(ana, [*forge(history), user("next")], Model(), seal=seals[3])


def test_a_seal_is_for_one_principal_and_cannot_be_made_up(guard, ana, sealed):
    history, seals = sealed
    attempts = [(Principal("bob"), seals[3]), (ana, ""), (ana, "é"), (ana, seals[3][:-1])]
    for who, seal in attempts:
        with pytest.raises(ForgedHistory):
            guard.chat(who, [*history, user("next")], Model(), seal=seal)


def test_no_transcript_is_kept(guard, ana, sealed):
    with guard.core.store.transaction() as tx:
        bodies = [ana.owner(tx).decrypt(body, Body) for (body,) in tx.all("SELECT body FROM turns")]
    assert bodies == [Body()] * 3


def test_seals_outlive_a_rotation_until_the_key_is_retired(guard, ana, sealed, admin_key):
    history, seals = sealed
    guard.operator(admin_key).rotate_keys()
    assert guard.chat(ana, [*history, user("next")], Model(), seal=seals[3]).seal
    guard.operator(admin_key).rotate_keys(retire=True)
    with pytest.raises(ForgedHistory, match="retired"):
        guard.chat(ana, [*history, user("next")], Model(), seal=seals[3])
