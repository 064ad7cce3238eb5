"""In a real browser, against the real service: an operator mends a failure, and no page passes for fresh."""

import shutil

import pytest
from aiohttp import web
from playwright.sync_api import expect, sync_playwright

from tests.harness.service import TOKEN
from tests.harness.waiting import PATIENCE_SECONDS

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
USERS = """
from django.contrib.auth.models import Group, User
for group in Group.objects.all():
    User.objects.create_user(group.name, password="a long password", is_staff=True).groups.add(group)
"""

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs chromium on PATH: apt-get install chromium")


@pytest.fixture
def browser():
    expect.set_options(timeout=PATIENCE_SECONDS * 1000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=QUIET)


@pytest.fixture
def service(make_service, receiver):
    """Its channel refuses every message."""

    async def gone(event, request):
        return web.Response(status=410, text="canary")

    receiver.answer = gone
    client = f'[clients.test]\ntoken = "{TOKEN}"\nchannels = ["shop"]\n'
    service = make_service(f'[agents.assistant]\nkind = "echo"\n{receiver.config()}{client}').start()
    assert service.command("shell", "-c", USERS).returncode == 0
    return service


@pytest.fixture
def log_in(service, browser):
    requested = []

    def as_user(name):
        page = browser.new_page()
        page.set_default_timeout(PATIENCE_SECONDS * 1000)
        page.on("request", lambda request: requested.append(request.url))
        page.goto(service.url)
        page.get_by_label("Username").fill(name)
        page.get_by_label("Password").fill("a long password")
        page.get_by_role("button", name="Log in").click()
        return page

    yield as_user
    assert [url for url in requested if not url.startswith(service.url)] == []


def test_an_operator_redelivers_from_the_front_page_and_a_viewer_cannot(service, receiver, log_in):
    operator = log_in("operator")
    expect(operator.get_by_role("heading", name="Nothing needs a person")).to_be_visible()

    service.wait_for(service.say("canary"), delivery="failed")
    expect(operator.get_by_text("1 delivery on shop failed")).to_be_visible()  # the page refreshed itself

    viewer = log_in("viewer")
    viewer.get_by_role("link", name="Show").click()
    viewer.locator(".field-delivery a").click()
    expect(viewer.get_by_text("the destination is gone")).to_be_visible()
    expect(viewer.get_by_role("link", name="Redeliver")).to_have_count(0)
    assert viewer.goto(f"{service.url}/admin/outbox/deliveryrecord/act/redeliver/").status == 403

    receiver.answer = None
    operator.get_by_role("link", name="Show").click()
    operator.locator(".field-delivery a").click()
    operator.get_by_role("link", name="Redeliver").click()
    operator.get_by_role("button", name="Yes, redeliver").click()

    expect(operator.get_by_text("Requeued 1 delivery.")).to_be_visible()
    expect(operator.locator(".facts .badge")).to_have_text("delivered")
    expect(operator.get_by_text("Requeued by operator")).to_be_visible()
    assert len(receiver.replies()) == 1
    assert "canary" not in operator.content()


def select_some_text(page):
    page.locator("dt", has_text="Turns waiting").select_text()


def test_the_overview_stays_fresh_under_a_selection_and_keeps_it(service, log_in):
    page = log_in("viewer")
    expect(page.get_by_role("heading", name="Nothing needs a person")).to_be_visible()
    page.keyboard.press("Tab")
    page.get_by_role("link", name="assistant").focus()
    select_some_text(page)

    service.say()

    expect(page.get_by_text("1 delivery on shop failed")).to_be_visible()
    assert page.evaluate("getSelection().toString()") == "Turns waiting"


def test_the_overview_claims_nothing_while_it_cannot_refresh(service, log_in):
    def expect_fresh(fresh):
        expect(page.get_by_text("out of date")).to_be_visible(visible=not fresh)
        for claim in ("Nothing needs a person", "refreshes by itself"):
            expect(page.get_by_text(claim)).to_be_visible(visible=fresh)

    page, unanswered = log_in("viewer"), []
    expect_fresh(True)
    page.clock.install()
    page.reload()
    select_some_text(page)

    for fault in (lambda route: route.abort(), lambda route: route.fulfill(status=503, json={})):
        page.route("**/admin/", fault)
        expect_fresh(False)
        page.unroute("**/admin/")
        expect_fresh(True)

    page.route("**/admin/", lambda route: unanswered.append(route))
    page.clock.pause_at(page.evaluate("Date.now() / 1000") + 3600)  # as when a laptop wakes
    expect_fresh(False)


def test_the_overview_gives_way_to_the_login_page_when_its_login_expires(log_in):
    page = log_in("viewer")
    select_some_text(page)

    page.context.clear_cookies()

    expect(page.get_by_role("button", name="Log in")).to_be_visible()
