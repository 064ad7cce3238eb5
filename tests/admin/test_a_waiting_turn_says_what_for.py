"""A turn's page says what it waits for, and links to it."""

import re
from html import unescape

import pytest
from django.utils.html import strip_tags

from outbox.models import Channel
from outbox.operations.deliveries import set_paused
from tests.factories import TurnFactory
from tests.harness.operators import CHANNELS, DELIVERIES, TURNS
from tests.harness.steps import claim, complete, deliver, report, sends
from tests.outbox.moves import queue
from turns.models import AgentHold, Heartbeat
from turns.runners.base import Interrupted, NotSent, Question
from turns.runs.results import finish

pytestmark = pytest.mark.django_db

WAITING = f"{TURNS}?agent=assistant&state=accepted"


@pytest.fixture(autouse=True)
def worker(clock):
    return Heartbeat.objects.create(name="host:1:a", role="worker", seen_at=clock.now())


@pytest.fixture
def waits(admin_client):
    """What a row's page says that it waits for, and the links in that, each of which leads to a page."""

    def read(row, path=TURNS):
        page = admin_client.get(f"{path}{row.id}/change/").text
        section = "".join(re.findall(r'<section class="[^"]*waits">.*?</section>', page, re.DOTALL))
        links = [unescape(link) for link in re.findall(r'href="([^"]+)"', section)]
        assert all(admin_client.get(link).status_code == 200 for link in links)
        assert "canary" not in page
        return unescape(strip_tags(section)), links

    return read


def channel_page():
    return f"{CHANNELS}{Channel.objects.get(name='shop').pk}/change/"


def test_a_pause(waits):
    turn = TurnFactory()
    set_paused("shop", True)

    words, links = waits(turn)

    assert ("The channel shop to be resumed" in words, links) == (True, [channel_page()])
    set_paused("shop", False)
    assert "Nothing holds it back" in waits(turn)[0]


def test_an_agent_that_nobody_pulls(waits, agent):
    agent('[clients.puller]\ntoken = "a-token-of-the-agent"\nagents = ["assistant"]', "pull")

    words, links = waits(TurnFactory())

    assert ("A pull worker of the agent assistant, to claim it. None is running" in words, links) == (True, [WAITING])


def test_an_agent_that_cannot_be_reached_holds_the_turns_behind_too(waits):
    turns = TurnFactory.create_batch(2)
    finish([(claim()[0].lease_id, NotSent("unreachable"))])

    for words, links in map(waits, turns):
        assert ("did not take the last try" in words, "(unreachable)" in words, WAITING in links) == (True,) * 3


def test_an_agent_that_is_held(waits, clock):
    AgentHold.objects.create(id="assistant", code="no_credit", held_at=clock.now())

    words, links = waits(TurnFactory())

    assert ("The agent assistant, which is held" in words, "(no_credit)" in words, links) == (True, True, [WAITING])


def test_an_agent_or_a_channel_that_was_removed_unless_another_host_has_it(waits, settings, worker):
    turn = TurnFactory()
    settings.AGENTS, settings.CHANNELS = {}, {}

    assert waits(turn)[0].count("which is no longer configured") == 2
    worker.knows = {"agent": {"assistant": "echo"}, "channel": {"shop": "webhook"}}
    worker.save()
    assert "no longer configured" not in waits(turn)[0]


def test_an_agent_that_is_full(waits, agent):
    agent("concurrency = 1")
    TurnFactory(conversation="other")
    claim()

    words, links = waits(TurnFactory())

    assert ("Room at the agent assistant" in words, links[1]) == (True, f"{TURNS}?agent=assistant&state=running")


def test_a_worker(waits, worker):
    worker.delete()

    words, links = waits(TurnFactory())

    assert ("A worker. None is running." in words, links) == (True, ["/admin/"])


def test_another_turn(waits):
    first, _, third = TurnFactory.create_batch(3)
    (run,) = claim()

    words, links = waits(third)

    assert f"The end of the turn {first.id}, which is running. It has 2 turns ahead of it" in words
    assert (links[0], "/conversation/" in links[1]) == (f"{TURNS}{first.id}/change/", True)
    assert waits(first) == ("", [])
    complete(run)
    deliver()
    assert waits(first) == ("", [])


def test_an_open_question(waits):
    asking, behind = TurnFactory.create_batch(2)
    finish([(claim()[0].lease_id, Question("canary?"))])

    (own, own_links), (words, links) = waits(asking), waits(behind)

    assert ("An answer to its open question" in own, own_links) == (True, [f"{DELIVERIES}{asking.delivery_id}/change/"])
    assert ("An answer to the open question of" in words, links[0]) == (True, f"{TURNS}{asking.id}/change/")


def test_a_decision(waits):
    turn = TurnFactory()
    finish([(claim()[0].lease_id, Interrupted("lost"))])

    assert "to retry or cancel it" in waits(turn)[0]


def test_its_files_its_senders_next_words_and_the_run_that_it_shares(waits, chat):
    with_file = chat.write(attachments=[{"url": "platform:canary", "name": "canary"}], conversation="other")
    first, second = chat.write("canary"), chat.write("canary")
    claim()

    assert "1 file, still to be fetched from shop" in waits(with_file)[0]
    assert "The rest of what its sender is writing" in waits(first)[0]
    chat.claim()
    words, links = waits(second)
    assert ("into which it was merged" in words, links[0]) == (True, f"{TURNS}{first.id}/change/")


def test_a_reply_waits_for_its_channel_and_for_the_reply_ahead(waits):
    ahead, turn = queue(), TurnFactory()
    complete(*claim())
    report(*sends(), "blocked", code="http_401", scope="channel")

    for words, links in (waits(turn), waits(turn.delivery, DELIVERIES)):
        assert ("The channel shop, which is held" in words, "(http_401)" in words) == (True, True)
        assert links == [channel_page(), f"{DELIVERIES}{ahead.id}/change/"]


def test_a_reply_that_keeps_failing_waits_for_its_next_try(waits):
    turn = TurnFactory()
    complete(*claim())
    assert "A worker, to send it" in waits(turn)[0]
    report(*sends(), "unknown", code="http_503")

    for words, _ in (waits(turn), waits(turn.delivery, DELIVERIES)):
        assert ("next try at sending" in words, "fault of its own (http_503)" in words) == (True, True)


def test_a_run_and_a_reply_wait_for_a_worker_too(waits, worker):
    answered, running = TurnFactory(), TurnFactory(conversation="other")
    complete(next(run for run in claim() if run.turn_id == answered.id))
    worker.delete()

    for words, links in map(waits, (answered, running)):
        assert (words.count("A worker. None is running."), links) == (1, ["/admin/"])


def test_an_open_delivery_waits_for_its_turn(waits):
    turn = TurnFactory()

    words, links = waits(turn.delivery, DELIVERIES)

    assert (f"The end of the turn {turn.id}" in words, links) == (True, [f"{TURNS}{turn.id}/change/"])


def test_a_reply_waits_out_a_throttle(waits):
    turn = TurnFactory()
    complete(*claim())
    report(*sends(), "retry", code="http_429", retry_after=60, scope="channel")

    words, links = waits(turn)

    assert ("The channel shop, which is throttled until" in words, links) == (True, [channel_page()])
