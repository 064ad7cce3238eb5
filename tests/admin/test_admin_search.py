"""A search says what matched, and never lists two people's rows together because they share a value."""

import re

import pytest
from django.contrib.sessions.models import Session

from raven_reliability.admin import search
from tests.conftest import DEFAULT_CONFIG
from tests.factories import TurnFactory
from tests.harness.operators import DELIVERIES, TURNS, act
from tests.harness.steps import fresh
from tests.outbox.moves import queue

pytestmark = pytest.mark.django_db


def find(client, value, path=TURNS):
    return client.post(f"{path}search/", {"q": value}, follow=True)


def listed(page):
    return {row.pk for row in page.context["cl"].result_list}


def choices(client, page):
    """What each of the page's matches lists."""
    return [
        listed(client.get(page.request["PATH_INFO"] + link)) for link in re.findall(r'"(\?found=\S+?\.\d+)"', page.text)
    ]


@pytest.mark.parametrize(
    ("field", "named"), [("sender", "sender"), ("conversation", "conversation"), ("message_id", "message id")]
)
def test_search_takes_a_real_id_says_what_it_matched_and_keeps_it_nowhere(admin_client, field, named):
    turn, _ = TurnFactory(**{field: "+15550100"}), TurnFactory()

    for path, wanted in ((TURNS, turn.id), (DELIVERIES, turn.delivery_id)):
        page = find(admin_client, "+15550100", path)
        assert listed(page) == {wanted}
        assert f"As a {named} on shop" in page.text
        assert "15550100" not in f"{page.text}{page.redirect_chain}{Session.objects.get().get_decoded()}"
        assert listed(admin_client.get(f"{path}?q={turn.id}", follow=True)) == {wanted}


@pytest.mark.parametrize(("path", "column"), [(TURNS, "id"), (DELIVERIES, "delivery_id")])
def test_people_who_share_a_value_are_listed_apart(admin_client, configure, path, column):
    configure(f'{DEFAULT_CONFIG}[channels.desk]\nkind = "pull"\nagent = "assistant"')
    people = [
        [TurnFactory(sender="1042", conversation="a"), TurnFactory(sender="1042", conversation="b")],
        [TurnFactory(sender="1042", channel="desk")],
        [TurnFactory(conversation="1042")],
        [TurnFactory(message_id="1042", conversation="c")],
        [TurnFactory(message_id="1042", conversation="d")],
    ]

    page = find(admin_client, "1042", path)

    assert not listed(page)
    assert "/act/" not in page.text
    expected = [sorted(getattr(turn, column) for turn in turns) for turns in people]
    assert sorted(map(sorted, choices(admin_client, page))) == sorted(expected)


def test_an_action_on_a_search_reaches_only_the_match_that_was_chosen(admin_client):
    theirs, strangers = TurnFactory(sender="1042"), TurnFactory(message_id="1042", conversation="other")
    page = find(admin_client, "1042")

    assert not admin_client.get(f"{TURNS}act/cancel/?{page.request['QUERY_STRING']}").context["job"]
    chosen = admin_client.get(TURNS + re.search(r'href="([^"]+)"[^>]*>As a sender', page.text)[1])
    act(admin_client, dict(chosen.context["whole_filter"])["Cancel"])

    assert (fresh(theirs).state, fresh(strangers).state) == ("cancelled", "accepted")


def test_a_private_chat_named_after_its_sender_is_one_match(admin_client):
    turn = TurnFactory(sender="1042", conversation="1042")

    page = find(admin_client, "1042")

    assert listed(page) == {turn.id}
    assert "As a sender on shop, and as a conversation on shop" in page.text


def test_proactive_messages_are_found_by_their_id_and_their_conversation(admin_client):
    turn, proactive = TurnFactory(), queue()

    assert listed(find(admin_client, proactive.id, DELIVERIES)) == {proactive.id}
    assert listed(find(admin_client, "c1", DELIVERIES)) == {turn.delivery_id, proactive.id}


def test_a_search_says_when_it_left_older_rows_out(admin_client, monkeypatch):
    monkeypatch.setattr(search, "MOST_FOUND", 2)
    _, *newest = TurnFactory.create_batch(3)

    page = find(admin_client, "sender-1")

    assert listed(page) == {turn.id for turn in newest}
    assert "only the newest" in admin_client.get(page.redirect_chain[-1][0]).text


def test_a_search_that_ended_with_its_login_says_so(admin_client, admin_user):
    TurnFactory()
    address = find(admin_client, "sender-1").redirect_chain[-1][0]
    admin_client.logout()
    admin_client.force_login(admin_user)

    page = admin_client.get(address)

    assert not listed(page)
    assert "Search again" in page.text
