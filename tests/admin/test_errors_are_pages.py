"""A person who meets an error gets a page that leads on. A program still gets JSON."""

import asyncio
import re
from contextlib import contextmanager

import pytest
from django.contrib.auth.models import User
from django.contrib.sessions.models import Session
from django.core.cache import caches
from django.db import OperationalError, connection
from django.test import Client, RequestFactory

from raven_reliability.web.views import Views
from tests.harness.operators import CHANNELS, DELIVERIES, TURNS, member

pytestmark = pytest.mark.django_db

SECTIONS = {"/admin/", TURNS, DELIVERIES, CHANNELS}


def read(page):
    """Its status and its heading, once it is seen to have the navigation."""
    tabs = re.search(r'<nav class="tabs".*?</nav>', page.text, re.DOTALL)[0]
    assert set(re.findall(r'href="([^"]*)"', tabs)) >= SECTIONS
    return page.status_code, re.search(r"<h1>(.*?)</h1>", page.text)[1]


@contextmanager
def failing(statements=""):
    def refuse(execute, sql, *rest):
        if sql.startswith(statements):
            raise OperationalError("canary")
        return execute(sql, *rest)

    with connection.execute_wrapper(refuse):
        yield


@pytest.mark.parametrize(
    ("path", "status", "heading"),
    [
        (f"{TURNS}act/retry/", 403, "Your role does not allow this"),
        ("/admin/auth/user/", 403, "Your role does not allow this"),
        (f"{TURNS}canary/change/", 404, "There is no such page"),
        ("/admin/canary/", 404, "There is no such page"),
        ("/canary", 404, "There is no such page"),
        (f"{TURNS}?text=canary", 400, "That request cannot be read"),
        ("/admin/logout/", 405, "This address cannot be opened that way"),
    ],
)
def test_a_refusal_is_a_page_with_navigation(path, status, heading):
    page = member("viewer").get(path)

    assert read(page) == (status, heading)
    assert ("Log out" in page.text, "canary" in page.text) == (True, False)


def test_a_visitor_is_offered_the_login_and_a_user_without_a_role_the_logout(client):
    visitor, roleless = client.get("/nothing"), member().get("/admin/")

    assert (visitor.status_code, 'href="/admin/login/"' in visitor.text) == (404, True)
    assert (roleless.status_code, "ask an admin" in roleless.text, "Log out" in roleless.text) == (403, True, True)


def test_an_unknown_host_name_is_told_which_key_to_set(client):
    page = client.get("/admin/", headers={"host": "canary.example"})

    assert (page.status_code, "server.public_url" in page.text, "canary" in page.text) == (400, True, False)


def test_a_fault_is_a_page_for_a_person_and_json_for_a_program(admin_client, client, api, monkeypatch):
    def broken(*_):
        raise RuntimeError("canary")

    monkeypatch.setattr("raven_reliability.admin.front.read", broken)
    monkeypatch.setattr("raven_reliability.web.api.caller", broken)
    admin_client.raise_request_exception = client.raise_request_exception = False

    page, answer = admin_client.get("/admin/"), api("GET", "/client")

    assert read(page) == (500, "Something went wrong")
    assert (answer.status_code, answer.json()["code"]) == (500, "internal")
    assert "canary" not in page.text + answer.text


@pytest.mark.parametrize(
    ("referrer", "link"),
    [
        (f"http://testserver{TURNS}?state=failed", f"{TURNS}?state=failed"),
        ("http://elsewhere.example//elsewhere.example/admin/", "/admin/"),
        ("http://[", "/admin/"),
    ],
)
def test_a_stale_form_changes_nothing_and_leads_back(admin_user, referrer, link):
    client = Client(enforce_csrf_checks=True, headers={"referer": referrer})
    client.force_login(admin_user)
    client.get(TURNS)

    page = client.post("/admin/auth/group/add/", {"name": "new", "csrfmiddlewaretoken": "s" * 64})

    assert read(page) == (403, "This form has expired")
    assert re.search(r'class="act first" href="([^"]*)"', page.text)[1] == link


@pytest.mark.parametrize("path", [TURNS, DELIVERIES])
def test_a_search_after_the_login_has_expired_returns_to_its_list(admin_client, path):
    caches["logins"].clear()
    Session.objects.all().delete()

    login = admin_client.post(f"{path}search/", {"q": "canary"}, follow=True)
    form = {"username": User.objects.get().username, "password": "password", "next": login.context["next"]}
    page = admin_client.post("/admin/login/", form, follow=True)

    assert (page.status_code, page.request["PATH_INFO"], "Search again" in page.text) == (200, path, True)
    assert "canary" not in f"{login.redirect_chain}{page.redirect_chain}{page.text}"


@pytest.mark.django_db(transaction=True)
def test_without_a_database_a_person_gets_a_page_and_a_program_json(admin_client, api):
    admin_client.raise_request_exception = False
    with failing():
        pages = [admin_client.get(path) for path in ("/admin/", TURNS, "/admin/login/", "/nothing")]
        posted = admin_client.post(f"{TURNS}act/retry/")
        answers = [api("GET", "/turns"), admin_client.get("/readyz")]

    assert {read(page) for page in (*pages, posted)} == {(503, "The database is not answering")}
    assert ("Try again" in pages[0].text, "Try again" in posted.text) == (True, False)
    assert "may or may not have been stored" in posted.text
    assert [(one.status_code, one.json()["code"]) for one in answers] == [(503, "unavailable")] * 2
    assert admin_client.get(TURNS).status_code == 200


@pytest.mark.django_db(transaction=True)
def test_a_session_that_cannot_be_saved_is_an_outage_too(admin_client, settings):
    settings.SESSION_SAVE_EVERY_REQUEST = True
    with failing("UPDATE"):
        assert read(admin_client.get(TURNS)) == (503, "The database is not answering")


def test_the_page_needs_no_thread_when_all_wait_for_the_database():
    class Busy:
        async def run(self, job):
            raise OperationalError("no thread came free")

    page = asyncio.run(Views(Busy()).answer(RequestFactory().get("/admin/")))

    assert read(page) == (503, "The database is not answering")
