"""In a real browser, against the real service: from a refused token to its remedy, and on to a pause."""

from playwright.sync_api import expect

from tests.admin.test_admin_in_a_browser import browser, pytestmark  # noqa: F401
from tests.fakes.slack import FakeSlack, request_body, signed
from tests.harness.waiting import PATIENCE_SECONDS


def test_an_operator_follows_a_card_to_the_remedy_and_is_warned_before_a_pause(make_service, browser):  # noqa: F811
    with FakeSlack() as slack:
        slack.faults["auth.test"] = ["token_revoked"] * 1000
        service = make_service(f'[agents.assistant]\nkind = "echo"\n{slack.config()}').start()
        page = browser.new_page()
        page.set_default_timeout(PATIENCE_SECONDS * 1000)
        page.goto(service.url)
        page.get_by_label("Username").fill("admin")
        page.get_by_label("Password").fill((service.home / "initial-admin-password").read_text().strip())
        page.get_by_role("button", name="Log in").click()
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
