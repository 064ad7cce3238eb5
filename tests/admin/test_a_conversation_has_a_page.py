"""A conversation's page lists what happened in it, and a turn's timeline all that its run took in and did."""

import re

import pytest
from django.utils.html import strip_tags

from outbox.base.content import Attachment
from outbox.base.files import Unavailable
from outbox.models import Conversation
from raven_reliability.admin import conversations
from tests.factories import IncomingFactory, TurnFactory
from tests.harness.files import store
from tests.harness.operators import DELIVERIES, TURNS, member
from tests.harness.steps import complete, deliver, perform_one
from tests.outbox.moves import queue
from turns.intake.accepting import accept
from turns.intake.incoming import Quote
from turns.lifecycle import fetching
from turns.runners.base import Question, Reply
from turns.runners.verbs import BeginStep, EndStep, Take
from turns.runs.results import finish

pytestmark = pytest.mark.django_db


def address_from(client, path):
    return re.search(r'href="([^"]+/conversation/[^"]+)"', client.get(path).text)[1]


def deliveries_on(page):
    return re.findall(rf'<td><a class="id" href="{DELIVERIES}(\w+)/change/"', page.text)


def test_it_lists_turns_and_deliveries_in_order_across_its_pages(admin_client, monkeypatch):
    monkeypatch.setattr(conversations, "PER_PAGE", 3)
    expected = [queue().id, *(one.delivery.id for one in accept(IncomingFactory.create_batch(5)))]  # of one instant
    expected += [queue().id, queue().id, TurnFactory().delivery_id, queue().id]
    TurnFactory(conversation="other"), queue(conversation="other")
    address = address_from(admin_client, f"{DELIVERIES}{expected[0]}/change/")

    shown = deliveries_on(page := admin_client.get(address))
    while earlier := page.context["earlier"]:
        shown[:0] = deliveries_on(page := admin_client.get(f"{address}?before={earlier}"))

    assert shown == expected


def test_it_shows_the_key_that_the_agent_is_given_which_a_new_session_changes(admin_client, chat):
    keys = []
    for _ in range(2):
        turn = chat.write("hello")
        (run,) = chat.claim()
        page = f"{TURNS}{turn.id}/change/"
        assert all(run.session in admin_client.get(path).text for path in (page, address_from(admin_client, page)))
        keys.append(run.session)
        complete(run)
        chat.write("/new")

    assert keys[0] != keys[1]


def test_every_list_and_page_leads_to_it_by_an_address_that_gives_nothing_away(admin_client):
    turn = TurnFactory(conversation="canary", sender="canary", text="canary")
    paths = (TURNS, DELIVERIES, f"{TURNS}{turn.id}/change/", f"{DELIVERIES}{turn.delivery_id}/change/")

    (address,) = {address_from(admin_client, path) for path in paths}

    assert Conversation.objects.get().id[:8] not in address
    assert ("canary" in (page := member("viewer").get(address).text), turn.id in page) == (False, True)
    assert member().get(address).status_code == 403
    assert admin_client.get(f"{TURNS}conversation/{turn.conversation_id}/").status_code == 404
    assert admin_client.get(f"{address}?before=%00").status_code == 200


def timeline(client, turn):
    page = client.get(f"{TURNS}{turn.id}/change/")
    assert "canary" not in page.text
    return [
        " ".join(filter(None, [strip_tags(event.title), event.state, event.code, event.detail]))
        for event in page.context["events"]
    ]


def expect_in_order(lines, *beginnings):
    remaining = iter(lines)
    for beginning in beginnings:
        assert any(line.startswith(beginning) for line in remaining), "\n".join([beginning, "is not in:", *lines])


def test_merged_turns_and_steps_are_in_the_timeline_of_each(admin_client, chat):
    first, second = chat.write("canary"), chat.write("canary!")
    (run,) = chat.claim()
    perform_one(run.lease_id, BeginStep(key="canary words", name="charge"))
    perform_one(run.lease_id, EndStep(key="canary words", result="canary"))
    late = chat.write("canary")
    perform_one(run.lease_id, Take(key="canary"))
    complete(run, "canary")

    expect_in_order(
        timeline(admin_client, first),
        "Accepted",
        "Run 1 leased",
        f"Merged the turn {second.id} into its run 7 characters",
        "Step 1: charge done",
        f"Merged the turn {late.id}",
        "Turn ended",
    )
    merged = ("Accepted", f"Merged into the turn {first.id}")
    expect_in_order(timeline(admin_client, second), *merged, "Step 1: charge", "Turn ended", "Queued the")
    expect_in_order(timeline(admin_client, late), *merged, "Turn ended")


def test_each_file_is_in_the_timeline_without_its_name_or_type(admin_client, chat, clock):
    def file(number):
        return {"url": f"platform:canary{number}", "name": "canary.png", "type": "image/canary"}

    def arrive(**results):
        due = [fetching.claim(fetch, clock.now()) for fetch in fetching.due(clock.now())]
        fetching.finish([(fetch.id, results[fetch.file["url"].partition(":")[2]]) for fetch in due])

    def stored(size):
        return store(bytes(size), "canary.png", "image/canary", uploader="")

    quotes = [Quote(kind="forward", attachments=[{"url": "https://canary.example/"}])]
    turn = chat.write(attachments=[file(1), file(2)], quotes=quotes)
    assert "File 2 of 2 fetching 0 tries so far" in timeline(admin_client, turn)

    arrive(canary1=(kept := stored(3072)), canary2=Unavailable("too_large"))
    finish([(chat.claim()[0].lease_id, Question("canary?"))])
    deliver()
    chat.write("canary", attachments=[file(3)])
    arrive(canary3=stored(5))
    finish([(chat.claim()[0].lease_id, Reply("canary", attachments=(Attachment(**kept),)))])

    expect_in_order(
        timeline(admin_client, turn),
        "File 1 of 2 stored 3 KiB",
        "File 2 of 2 missing too_large",
        "Quoted file 1 of 1 reference",
        "Queued the question",
        "The answer's file 1 of 1 stored 5 bytes",
        "Queued the reply's file, part 2 of 2 1 attachment, 3 KiB stored",
    )
