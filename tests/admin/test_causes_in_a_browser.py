"""In a real browser, against the real service: from a card or a count to its cause and its remedy."""

from aiohttp import web
from playwright.sync_api import expect

from tests.admin.test_admin_in_a_browser import browser, pytestmark  # noqa: F401
from tests.fakes.model import Model
from tests.fakes.slack import FakeSlack, request_body, signed
from tests.harness.service import TOKEN
from tests.harness.waiting import PATIENCE_SECONDS


def as_admin(service, browser):  # noqa: F811
    page = browser.new_page()
    page.set_default_timeout(PATIENCE_SECONDS * 1000)
    page.goto(service.url)
    page.get_by_label("Username").fill("admin")
    page.get_by_label("Password").fill((service.home / "initial-admin-password").read_text().strip())
    page.get_by_role("button", name="Log in").click()
    return page


def test_an_operator_follows_a_card_to_the_remedy_and_is_warned_before_a_pause(make_service, browser):  # noqa: F811
    with FakeSlack() as slack:
        slack.faults["auth.test"] = ["token_revoked"] * 1000
        service = make_service(f'[agents.assistant]\nkind = "echo"\n{slack.config()}').start()
        page = as_admin(service, browser)
        body = request_body(slack.store("D1", "canary", user="USTRANGER"))
        assert service.request("POST", "/hooks/shop", body, signed(body)).status == 200

        card = page.locator(".concern", has_text="shop cannot hear")
        expect(card).to_contain_text("channels.shop.bot_token is written in config.toml")
        page.get_by_role("link", name="shop", exact=True).click()
        expect(page.get_by_text("1 message ignored")).to_be_visible()
        expect(card).to_contain_text("Reinstall the app")

        page.get_by_role("link", name="Pause").click()
        expect(page.get_by_text("Turns that wait on shop expire")).to_be_visible()
        assert service.command("pause").returncode == 0
        page.go_back()
        expect(page.get_by_text("Paused from the command line")).to_be_visible()


def test_each_count_opens_its_rows_and_each_row_says_why(make_service, receiver, browser):  # noqa: F811
    async def refuse(_, request):
        return web.Response(status=400 if "chat" in request.path else 503, text="canary")

    with Model() as model:
        model.answer = receiver.answer = refuse
        client = f'[clients.test]\ntoken = "{TOKEN}"\nchannels = ["shop"]\n'
        service = make_service(model.config() + receiver.config() + client).start()
        for turn in [service.say("canary", conversation=name) for name in "abc"]:
            service.wait_for(turn, "failed", "pending")
        page = as_admin(service, browser)
        expect(page.locator(".badge.failing")).to_be_visible()
        expect(page.locator("a.count")).to_have_text(["3", "3"])

        for state in ("pending", "failed"):
            page.get_by_role("link", name="Overview").click()
            page.locator(f"a.count.{state}").click()
            expect(page.locator("#result_list tbody tr")).to_have_count(3)
        page.locator(".field-turn a").first.click()

        expect(page.locator(".concern", has_text="The turn failed")).to_contain_text("doctor --try assistant")
        expect(page.locator(".waits")).to_contain_text("fault of its own (http_503)")
        assert "canary" not in page.content()
