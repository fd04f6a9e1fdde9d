import asyncio
from decimal import Decimal

import pytest

from tests.chat import Model, call
from tests.servers import free_port
from turnseal import ApprovalRequired, Denied, Principal, RemoteGuard, Stopped
from turnseal.guard.actions import Call
from turnseal.identity.credentials import Credential

POLICY = """
tools:
  lookup: {effect: read}
  refund: {effect: write, allow: args.amount <= 200, otherwise: approval}
  mail: {effect: outbound, origins: {to: lookup.email}}
  cancel: {effect: write, confirm: true}
"""


@pytest.fixture(params=["local", "remote"])
def either(request, serve):
    url, guard = serve(POLICY)
    remote = RemoteGuard(url, "test-key")
    yield guard if request.param == "local" else remote
    remote.close()


def test_a_denied_call_raises_and_never_runs(either, guard, admin_key, ana):
    ran = []

    @either.tool(ignore="db")
    def refund(db, amount: Decimal = Decimal(900)):
        ran.append(amount)

    with pytest.raises(Denied, match="with session"):
        refund(None, 1)
    with either.session(ana):
        refund(object(), Decimal("19.99"))
        with pytest.raises(ApprovalRequired) as waiting:
            refund(None)
        with pytest.raises(Denied, match="JSON"):
            refund(None, object())
    assert ran == [Decimal("19.99")]
    guard.operator(admin_key).approve(waiting.value.id)
    either.run_approved(ana, waiting.value.id, db=None)
    assert ran[1:] == [900]
    assert isinstance(ran[1], Decimal)


def test_async_tools_keep_their_own_sessions_and_origins(either):
    @either.tool
    async def lookup(name):
        await asyncio.sleep(0)
        return {"email": f"{name}@shop.example"}

    @either.tool(name="mail")
    async def send(**fields):
        return fields["to"]

    async def agent(name, to):
        with either.session(Principal(name)):
            await lookup(name)
            return await send(to=to)

    async def both():
        agents = agent("ana", "ana@shop.example"), agent("zoë", "ana@shop.example")
        return await asyncio.gather(*agents, return_exceptions=True)

    sent, held = asyncio.run(both())
    assert sent == "ana@shop.example"
    assert isinstance(held, ApprovalRequired)


def test_the_kill_switch_reaches_a_respawned_agent(either, guard, admin_key, ana):
    either.ensure_running(ana)
    guard.operator(admin_key).kill(user="ana")
    with pytest.raises(Stopped):
        either.ensure_running(ana)
    with pytest.raises(Stopped):
        either.session(ana).authorize("lookup")


def test_an_agents_key_cannot_shed_its_identity_or_confirm(serve, guard, admin_key, ana):
    key = guard.operator(admin_key).add_credential(Credential("application", "bot", user="ana"))
    remote = RemoteGuard(serve(POLICY)[0], key)
    session = remote.session(ana)
    with pytest.raises(ApprovalRequired) as waiting:
        session.authorize("cancel")
    for attempt in (
        lambda: remote.session(Principal("someone else")),
        lambda: remote.session(Principal("ana", tenant="other")),
        lambda: remote.confirm(ana, waiting.value.id),
        lambda: session.release_charge(session.authorize("lookup").id),
    ):
        with pytest.raises(Denied) as refused:
            attempt()
        assert refused.value.rule == "caller"
    remote.close()


def test_an_unreachable_remote_guard_denies(ana):
    session = RemoteGuard(f"http://127.0.0.1:{free_port()}", "key").session(ana, "conv_1")
    with pytest.raises(Denied, match="no answer"):
        session.authorize("lookup")


@pytest.mark.parametrize(
    ("change", "rule"),
    [
        (None, "allow"),
        ("converted", "allow"),
        ("another id", "budgets"),
        ("a larger amount", "budgets"),
        ("too late", "budgets"),
        ("frozen", "freeze"),
    ],
)
def test_only_the_very_call_that_the_gateway_released_is_free(
    make_guard, admin_key, ana, clock, change, rule
):
    guard = make_guard("tools: {refund: {effect: write, budgets: [{sum: args.amount, max: 9}]}}")
    guard.chat(ana, "go", Model(call("refund", amount=5)))
    real = {"converted": '{"amount": 5.0, "note": ""}', "a larger amount": '{"amount": 6}'}
    wire_id, written = "call_1" if change == "another id" else "call_0", '{"amount": 5}'
    made = Call("refund", real.get(change, written), wire_id=wire_id, written=written)
    if change == "frozen":
        guard.operator(admin_key).freeze()
    clock.ahead = 601 * (change == "too late")
    assert guard.session(ana).decide(made).rule == rule
    assert not guard.session(ana).decide(made).released


def test_holding_a_call_releases_and_charges_nothing(make_guard, admin_key, ana):
    guard = make_guard("tools: {wipe: {effect: irreversible, budgets: [{max: 1}]}}")
    session, wipe = guard.session(ana), Call("wipe")
    approval = session.hold(wipe).id
    assert session.hold(wipe).id == approval
    guard.operator(admin_key).approve(approval)
    assert session.hold(wipe).id is None
    assert session.held(wipe).status == "approved"
    assert session.decide(wipe).released
    assert session.held(wipe).status == "executed"
