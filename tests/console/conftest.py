import re
import shutil
from types import SimpleNamespace

import httpx
import pytest

from tests.chat import Model, call, user
from turnseal import Principal
from turnseal.guard.operator import first_operator
from turnseal.identity.credentials import Credential

CONFIG = """
detectors: true
doctor: {scheduled: false}
memory: {enabled: true, extract: false}
tools:
  lookup: {effect: read, frozen_ok: true}
  refund: {effect: write, allow: args.amount <= 200, otherwise: approval}
  wipe: {effect: irreversible}
  send: {effect: outbound, origins: {to: [user]}, free: [body]}
"""
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]


class Shop(SimpleNamespace):
    """A served guard, with the tenant `shop` and an operator for each of the rights."""

    def ask(self, name="ana", tool="refund", **args):
        who = Principal(name, "shop")
        model = Model(call(tool, **(args or {"amount": 900})))
        return self.guard.chat(who, [user("Please help.")], model).decisions[0].id

    def status(self, id):
        return self.root.approval(id).status

    def add(self, name, rights, tenant="shop", **more):
        return self.root.add_credential(Credential("operator", name, tenant, rights, **more))

    def client(self, secret):
        """Signed in, with its forms' proof in `.proof`."""
        client = httpx.Client(base_url=f"{self.url}/console")
        assert client.post("/sign-in", data={"credential": secret}).status_code == 303
        client.proof = re.search(r'name="proof" value="(\w+)"', client.get("/controls").text)[1]
        return client


@pytest.fixture
def shop(serve):
    url, guard = serve(CONFIG)
    shop = Shop(url=url, guard=guard, root_key=first_operator(guard.core.store, "root"))
    shop.root = guard.operator(shop.root_key)
    shop.keys = {rights: shop.add(rights, rights) for rights in ("viewer", "approver", "admin")}
    return shop


@pytest.fixture(scope="module")
def browser():
    if not shutil.which("chromium"):
        pytest.skip("chromium is not on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)


@pytest.fixture
def tab(browser, shop):
    """A phone's, which `visit` signs in. It must fetch nothing from outside, and log no error."""
    context = browser.new_context(viewport={"width": 390, "height": 800})
    tab, fetched, errors = context.new_page(), [], []
    tab.on("request", lambda request: fetched.append(request.url))
    tab.on("pageerror", lambda error: errors.append(error))
    tab.on("console", lambda line: "Content Security" in line.text and errors.append(line.text))

    def visit(path, rights="approver"):
        tab.goto(f"{shop.url}/console{path}")
        if "/sign-in" in tab.url:
            tab.get_by_label("Operator credential").fill(shop.keys[rights])
            tab.get_by_role("button", name="Sign in").click()
            tab.wait_for_selector("header")

    tab.visit = visit
    yield tab
    context.close()
    assert errors == [] and all(url.startswith(f"{shop.url}/console") for url in fetched)
