"""In a real browser, against the real service: an operator mends a failed delivery, and a viewer cannot."""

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


def test_an_operator_redelivers_from_the_front_page_and_a_viewer_cannot(make_service, receiver, browser):
    async def gone(event, request):
        return web.Response(status=410, text="canary")

    def log_in(name):
        page = browser.new_page()
        page.set_default_timeout(PATIENCE_SECONDS * 1000)
        page.on("request", lambda request: requested.append(request.url))
        page.goto(service.url)
        page.get_by_label("Username").fill(name)
        page.get_by_label("Password").fill("a long password")
        page.get_by_role("button", name="Log in").click()
        return page

    requested, receiver.answer = [], gone
    client = f'[clients.test]\ntoken = "{TOKEN}"\nchannels = ["shop"]\n'
    service = make_service(f'[agents.assistant]\nkind = "echo"\n{receiver.config()}{client}').start()
    assert service.command("shell", "-c", USERS).returncode == 0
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
    assert [url for url in requested if not url.startswith(service.url)] == []
