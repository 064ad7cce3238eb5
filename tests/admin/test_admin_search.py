"""A search says what matched, and never lists two people's rows together because they share a value."""

import re

import pytest
from django.contrib.sessions.models import Session
from django.utils.html import strip_tags

from outbox import ids
from raven_reliability.admin import search
from tests.conftest import DEFAULT_CONFIG
from tests.factories import TurnFactory
from tests.harness.operators import DELIVERIES, TURNS, act, member
from tests.harness.steps import claim, complete, deliver, fresh
from tests.outbox.moves import queue
from turns.operations import retention

pytestmark = pytest.mark.django_db


def find(client, value, path=TURNS):
    return client.post(f"{path}search/", {"q": value}, follow=True)


def listed(page):
    return {row.pk for row in page.context["cl"].result_list}


def choices(client, page):
    """What each of the page's matches lists."""
    links = re.findall(r'<li><a href="(\?found=[^"]+)"', page.text)
    return [listed(client.get(page.request["PATH_INFO"] + link)) for link in links]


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


def finished(**fields):
    turn = TurnFactory(**fields)
    complete(*claim())
    deliver()
    return turn


@pytest.mark.parametrize(("path", "column"), [(TURNS, "id"), (DELIVERIES, "delivery_id")])
@pytest.mark.parametrize(
    ("fact", "named"), [("Sender", "sender"), ("Conversation", "conversation"), ("Message id", "m")]
)
def test_a_fingerprint_on_a_page_finds_its_rows(admin_client, path, column, fact, named):
    ended, _ = finished(sender="ada", conversation="a"), finished(sender="bob", conversation="b")
    waiting = TurnFactory(sender="ada", conversation="a")
    shown = strip_tags(admin_client.get(f"{TURNS}{ended.id}/change/").context["facts"][fact])

    page = find(admin_client, shown.upper(), path)

    assert listed(page) == {getattr(turn, column) for turn in ([ended] if named == "m" else [ended, waiting])}
    assert f"As the fingerprint of a {named}" in page.text


def test_two_senders_with_one_fingerprint_are_never_listed_together(admin_client):
    seen = {}
    names = next(
        (seen[short], name)
        for name in map(str, range(10**6))
        if seen.setdefault(short := ids.short_digest(name), name) != name
    )
    one, other = (finished(sender=name) for name in names)

    assert listed(find(admin_client, names[0])) == {one.id}
    assert choices(admin_client, find(admin_client, ids.fingerprint(names[0]))) == [{other.id}, {one.id}]


@pytest.mark.parametrize("field", ["sender", "conversation"])
def test_a_reload_shows_newer_messages(admin_client, field):
    before_any = find(admin_client, "ada")
    first = finished(**{field: "ada"})
    after_one = find(admin_client, "ada")
    newer = TurnFactory(**{field: "ada"})

    assert "Nothing has that id" in before_any.text
    for page in (before_any, after_one):
        assert listed(admin_client.get(page.redirect_chain[-1][0])) == {first.id, newer.id}


def test_the_match_that_was_shown_stays_chosen_when_another_appears(admin_client):
    first = TurnFactory(sender="1042", conversation="1042")
    address = find(admin_client, "1042").redirect_chain[-1][0]
    in_a_group, _ = TurnFactory(sender="1042", conversation="group"), TurnFactory(message_id="1042")

    assert listed(admin_client.get(address)) == {first.id, in_a_group.id}


def test_an_older_or_shared_search_still_works(admin_client):
    turn = TurnFactory()
    address = find(admin_client, "sender-1").redirect_chain[-1][0]
    for number in range(5):
        find(admin_client, f"another {number}")

    assert listed(admin_client.get(address)) == listed(member("viewer").get(address)) == {turn.id}


def test_a_link_that_cannot_be_read_says_that_it_has_expired_and_acts_on_nothing(admin_client, settings):
    TurnFactory()
    query = find(admin_client, "sender-1").request["QUERY_STRING"]
    settings.SECRET_KEY_FALLBACKS, settings.SECRET_KEY = [settings.SECRET_KEY], "another key"

    for old in (query, "found=1a2b3c4d.0", "found=.", "found=%C3%A9"):
        page = admin_client.get(f"{TURNS}?{old}")
        assert ("has expired" in page.text, "No turns match" in page.text, listed(page)) == (True, False, set())
        assert not admin_client.get(f"{TURNS}act/cancel/?{old}").context["job"]


def test_a_search_whose_rows_were_purged_says_so(admin_client, clock):
    finished(sender="1042")
    address = find(admin_client, "1042").redirect_chain[-1][0]
    clock.advance(1000 * 86400)
    retention.delete_some()

    assert "has since been deleted" in admin_client.get(address).text
    TurnFactory(message_id="1042")
    page = admin_client.get(address)
    assert ("has been deleted" in page.text, "No turns match" in page.text, listed(page)) == (True, False, set())


def test_what_is_stored_is_found_under_another_secret_key(admin_client, api, settings):
    turn = finished(sender="ada", message_id="m")
    settings.SECRET_KEY_FALLBACKS, settings.SECRET_KEY = [settings.SECRET_KEY], "another key"

    assert listed(find(admin_client, "ada")) == listed(find(admin_client, ids.fingerprint("ada"))) == {turn.id}
    assert [item["id"] for item in api("GET", "/turns?message_id=m").json()["items"]] == [turn.id]


@pytest.mark.parametrize("value", ["😀" * 512, "x" * 10_000, "a\0b", "f" * 24])
def test_any_value_can_be_searched_for(admin_client, value):
    page = find(admin_client, value)

    assert ("Nothing has that id" in page.text, len(page.redirect_chain[-1][0]) < 4000) == (True, True)


def test_the_api_pages_through_a_message_id_across_ended_and_unfinished_turns(api, agent):
    agent()
    turns = [finished(message_id="1", conversation=name) for name in "ab"]
    turns += [TurnFactory(message_id="1", conversation="c"), TurnFactory(message_id="1", conversation="d")]
    complete(claim()[1])
    TurnFactory(message_id="1", channel="other"), TurnFactory(message_id="2", conversation="a")

    def page(query):
        return [item["id"] for item in api("GET", f"/turns?message_id=1&{query}").json()["items"]]

    newest = page("limit=3")
    assert newest + page(f"limit=3&after={newest[-1]}") == [turn.id for turn in reversed(turns)]
    assert len(api("GET", "/turns?message_id=1", token="other-token").json()["items"]) == 1
    assert page("conversation=a") == [turns[0].id]
    assert len(page("state=completed&channel=shop")) == 3
