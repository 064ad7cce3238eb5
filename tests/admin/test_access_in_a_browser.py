"""In a real browser, on a new installation: an admin's first steps, the errors on the way, and the API's page."""

import pytest
from playwright.sync_api import expect

from raven_reliability.config.home import FIRST_CONFIG
from tests.admin.test_admin_in_a_browser import browser, pytestmark  # noqa: F401
from tests.harness.service import TOKEN

PASSWORD = "a long password"


@pytest.fixture
def service(make_service):
    return make_service(FIRST_CONFIG.format(token=TOKEN).partition('bind = "127.0.0.1:8420"')[2]).start()


def log_in(page, name, password):
    page.get_by_label("Username").fill(name)
    page.get_by_label("Password").fill(password)
    page.get_by_role("button", name="Log in").click()


def test_the_first_admin_adds_a_colleague_who_meets_errors_and_tries_the_api(service, browser):  # noqa: F811
    page, file = browser.new_page(base_url=service.url), service.home / "initial-admin-password"
    page.goto("/")
    log_in(page, "admin", first := file.read_text().strip())
    page.get_by_role("link", name="Change password").click()
    for name, value in {"old_password": first, "new_password1": PASSWORD, "new_password2": PASSWORD}.items():
        page.fill(f"[name={name}]", value)
    page.get_by_role("button", name="Change my password").click()
    expect(page.get_by_text("Your password was changed.")).to_be_visible()
    assert not file.exists()

    page.get_by_role("link", name="Users").click()
    page.get_by_role("link", name="Add user").click()
    for name, value in {"username": "ada", "password1": PASSWORD, "password2": PASSWORD}.items():
        page.fill(f"[name={name}]", value)
    page.get_by_label("viewer").check()
    page.get_by_role("button", name="Save", exact=True).click()
    expect(page.get_by_role("row", name="ada viewer active")).to_be_visible()

    page.get_by_role("link", name="admin", exact=True).click()
    page.get_by_label("Active").uncheck()
    page.get_by_role("button", name="Save", exact=True).click()
    expect(page.get_by_text("would lock out the last admin")).to_be_visible()

    page.context.clear_cookies(name="csrftoken")
    page.get_by_role("button", name="Save", exact=True).click()
    page.get_by_role("link", name="Open the form again").click()
    expect(page.get_by_label("Active")).to_be_checked()

    page.get_by_role("link", name="Turns").click()
    page.context.clear_cookies(name="sessionid")
    page.get_by_role("searchbox").fill("anything")
    page.get_by_role("button", name="Search").click()
    log_in(page, "ada", PASSWORD)
    expect(page.get_by_text("Search again.")).to_be_visible()

    assert page.goto("/admin/auth/user/").status == 403
    page.get_by_role("link", name="Overview").click()
    expect(page.get_by_text("Turns waiting")).to_be_visible()

    page.goto("/api/v1/docs")
    page.get_by_role("button", name="Authorize").first.click()
    page.locator(".modal-ux input").fill(TOKEN)
    page.locator(".modal-ux .authorize").click()
    page.locator(".modal-ux .btn-done").click()
    page.get_by_text("Accept Message").click()
    page.get_by_role("button", name="Try it out").click()
    page.get_by_role("button", name="Execute").click()
    expect(page.locator(".live-responses-table tbody .response-col_status")).to_have_text("201")
