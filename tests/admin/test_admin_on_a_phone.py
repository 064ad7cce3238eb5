"""In a real browser, as narrow as a small phone: nothing lies off to the side, and the page stays where it is read."""

import pytest
from playwright.sync_api import expect

from tests.admin.test_admin_in_a_browser import browser, pytestmark  # noqa: F401
from tests.harness.operators import CHANNELS, DELIVERIES, TURNS
from tests.harness.service import TOKEN
from tests.harness.waiting import PATIENCE_SECONDS, until

UPRIGHT, TURNED = {"width": 360, "height": 640}, {"width": 844, "height": 390}
LONG = "a_channel_whose_name_is_much_longer_than_a_phone_is_wide"
CONFIG = f"""
[agents.assistant]
kind = "echo"
[channels.shop]
kind = "pull"
agent = "assistant"
[channels.{LONG}]
kind = "pull"
agent = "assistant"
[clients.test]
token = "{TOKEN}"
channels = ["shop", "{LONG}"]
"""
# What sticks out of the window, or scrolls sideways within it.
SIDEWAYS = """[...document.querySelectorAll("html, body, #content, #content *, .tabs, .tabs *")].filter(one =>
    one.checkVisibility() && (
        one.getBoundingClientRect().right > document.documentElement.clientWidth + 1
        || (one.scrollWidth > one.clientWidth + 1 && /auto|scroll/.test(getComputedStyle(one).overflowX))
    )
).map(one => one.outerHTML.slice(0, 80))"""


@pytest.fixture
def service(make_service):
    return make_service(CONFIG).start()


@pytest.fixture
def page(service, browser):  # noqa: F811
    page = browser.new_page(base_url=service.url, viewport=UPRIGHT, is_mobile=True, has_touch=True)
    page.set_default_timeout(PATIENCE_SECONDS * 1000)
    page.goto("/")
    page.get_by_label("Username").fill("admin")
    page.get_by_label("Password").fill((service.home / "initial-admin-password").read_text().strip())
    page.get_by_role("button", name="Log in").click()
    return page


def top_of(locator):
    return locator.first.bounding_box()["y"]


def test_an_operator_on_call_needs_only_a_phone(service, page):
    answered = service.say(sender="ada", channel=LONG)
    delivery = service.wait_for(answered, "completed", "pending")["delivery"]["id"]
    a_double_click_pauses_once(page)
    first, second = (service.say(sender="ada", channel=LONG) for _ in range(2))

    for size in (TURNED, UPRIGHT):
        page.set_viewport_size(size)
        lists_show_state_channel_and_actions_below_their_filters(page)
    from_a_search_to_what_a_turn_waits_for(page, first, second)
    others = ["/admin/", f"{DELIVERIES}{delivery}/change/", f"{TURNS}{answered}/change/"]
    others += [f"{TURNS}act/cancel/?channel={LONG}", f"{TURNS}?channel={LONG}", "/admin/password_change/"]
    others += [f"/admin/auth/{path}" for path in ("user/", "user/add/", "user/1/change/", "group/", "group/1/change/")]
    for path in others:
        assert (page.goto(path).status, page.evaluate(SIDEWAYS)) == (200, []), path
    a_refresh_keeps_the_place(service, page)


def a_double_click_pauses_once(page):
    page.goto(f"{CHANNELS}act/pause/?name={LONG}")
    assert page.evaluate(SIDEWAYS) == []
    # Slowly enough for the first request to be under way, as a person does it.
    page.evaluate("""() => {
        const button = document.querySelector("form.confirm button");
        button.click();
        setTimeout(() => button.click(), 10);
    }""")
    expect(page.locator(".messagelist li")).to_have_text(["Paused 1 channel."])


def lists_show_state_channel_and_actions_below_their_filters(page):
    for path, state, action in ((TURNS, "accepted", "Cancel"), (DELIVERIES, "pending", "Withdraw")):
        page.goto(path)
        row = page.locator("#result_list tbody tr", has=page.get_by_role("link", name=action)).first
        row.scroll_into_view_if_needed()
        for shown in (row.get_by_text(state), row.get_by_text(LONG), row.get_by_role("link", name=action)):
            expect(shown).to_be_in_viewport(ratio=1)
        assert top_of(page.locator("#changelist-filter")) < top_of(page.locator("#result_list"))
        assert page.evaluate(SIDEWAYS) == [], path
    page.goto(CHANNELS)
    page.locator("#result_list tbody tr", has_text=LONG).scroll_into_view_if_needed()
    expect(page.get_by_role("link", name="Resume")).to_be_in_viewport(ratio=1)
    assert page.evaluate(SIDEWAYS) == []


def from_a_search_to_what_a_turn_waits_for(page, first, second):
    def follow(name, title, within="#content"):
        assert page.evaluate(SIDEWAYS) == [], page.url
        page.locator(within).get_by_role("link", name=name, exact=True).first.tap()
        expect(page.get_by_role("heading", level=1)).to_contain_text(title)

    page.goto(TURNS)
    page.get_by_role("searchbox").fill("ada")
    page.get_by_role("button", name="Search").tap()
    expect(page.get_by_text("As a sender on")).to_be_visible()
    conversation = page.locator(".field-conversation_fingerprint").first.text_content()
    follow(second, second)
    follow(first, first, ".waits")
    follow(conversation, f"Conversation {conversation}")
    expect(page.locator("tbody tr")).to_have_count(3)
    follow(LONG, LONG, ".waits")
    assert page.evaluate(SIDEWAYS) == []


def a_refresh_keeps_the_place(service, page):
    page.goto("/admin/")
    page.add_style_tag(content="* { overflow-anchor: none }")  # as in Safari
    reading = page.locator("figure.chart").first
    reading.evaluate("chart => chart.scrollIntoView()")
    before, scrolled = top_of(reading), page.evaluate("scrollY")

    service.command("pause", "shop", check=True)
    expect(page.get_by_text("shop is paused")).to_be_attached()

    assert top_of(reading) == pytest.approx(before, abs=2)
    assert page.evaluate("scrollY") > scrolled > 0  # a card has come in above
    page.reload()
    until(lambda: top_of(reading) == pytest.approx(before, abs=2), what="the place to come back")
