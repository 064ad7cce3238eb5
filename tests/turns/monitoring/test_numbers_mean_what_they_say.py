"""Each number and each state on the overview is what its label says, and opens the rows that it counts."""

import io
import json
import re
from html import unescape

import pytest
from django.core.cache import cache
from django.core.management import call_command
from django.db import connection

from outbox.db import sql
from outbox.ids import new_id
from outbox.models import Channel, DeliveryRecord
from outbox.operations.deliveries import cancel_delivery, set_paused
from outbox.sending.idle import record_probe
from tests.admin.test_admin import listed
from tests.conftest import DEFAULT_CONFIG
from tests.factories import TurnFactory
from tests.harness.operators import CHANNELS, TURNS, act
from tests.harness.service import TOKEN
from tests.harness.steps import claim, complete, deliver, report, sends
from tests.test_history_costs_nothing import work_of
from tests.turns.monitoring.test_a_code_says_why_and_what_to_do import words_of
from turns.models import AgentHold, Heartbeat, Turn
from turns.recovery.heartbeats import OwnHeartbeat, Role
from turns.recovery.sweep import sweep
from turns.runners.base import Failure, NotSent
from turns.runs.results import finish

pytestmark = pytest.mark.django_db


@pytest.fixture(autouse=True)
def _clock(clock):
    pass


def run(*arguments):
    call_command(*arguments, stdout=(output := io.StringIO()), stderr=output)
    return output.getvalue()


def shop():
    return json.loads(run("status", "--json"))["channels"]["shop"]


def concern(kind):
    return next((one for one in json.loads(run("status", "--json"))["concerns"] if one["kind"] == kind), None)


def end(count, code=None):
    for number in range(count):
        TurnFactory(conversation=f"c{number}")
    for one in claim():
        finish([(one.lease_id, Failure(code))]) if code else complete(one)


def counts(client):
    """Each count on the overview, and how many rows it opens."""
    links = re.findall(r'<a class="count (\w+)" href="(/admin/(\w+)/[^"]+)">(\d+)</a>', client.get("/admin/").text)
    return {(app, state): (int(count), len(listed(client, unescape(path)))) for state, path, app, count in links}


def channel_page(client):
    return words_of(client.get(f"{CHANNELS}{Channel.objects.get(name='shop').pk}/change/"))


def test_forty_turns_that_just_failed_are_counted_explained_and_can_be_retried(admin_client, clock):
    end(1, "agent_failed")
    clock.advance(3601)
    end(40, "http_500")
    deliver()

    assert counts(admin_client) == {("turns", "failed"): (40, 40)}
    assert (shop()["health"], shop()["failed_turns"]) == ("failing", 40)
    assert "40 turns on shop failed in the last hour" in channel_page(admin_client)
    assert "shop failing" in words_of(admin_client.get(CHANNELS))
    assert "fault of its own (http_500)" in concern("failing")["cause"]
    metrics = admin_client.get("/metrics", headers={"Authorization": f"Bearer {TOKEN}"}).text
    assert 'raven_reliability_failed_turns{channel="shop"} 40.0' in metrics

    (retry,) = re.findall(r'href="([^"]+)">Retry<', admin_client.get("/admin/").text)
    assert "Retried 40 turns" in act(admin_client, unescape(retry)).text
    assert (shop()["health"], shop()["failed_turns"]) == ("ok", 0)


def test_of_several_causes_the_commonest_is_explained():
    end(2, "deadline")
    end(3, "crash_loop")

    assert (concern("failing")["code"], "several causes" in concern("failing")["cause"]) == ("crash_loop", True)


def test_a_turn_counts_from_when_it_failed_however_long_it_had_waited(clock):
    TurnFactory()
    clock.advance(86401)
    sweep(clock.now())
    assert shop()["failed_turns"] == 1

    clock.advance(3601)
    assert shop()["failed_turns"] == 0


@pytest.mark.parametrize(
    ("failed", "code", "answered", "health"),
    [(2, "deadline", 0, "ok"), (3, "deadline", 9, "failing"), (3, "deadline", 10, "ok"), (3, "unanswered", 0, "ok")],
)
def test_only_a_high_share_of_failures_needs_a_person(failed, code, answered, health):
    end(failed, code)
    end(answered)

    assert (shop()["health"], shop()["failed_turns"], bool(concern("failing"))) == (health, failed, health != "ok")


@pytest.mark.slow
def test_counting_the_latest_failures_reads_no_older_turn(admin_client, clock):
    end(1, "deadline")
    end(1)
    deliver()
    old = list(Turn.objects.select_related("delivery"))
    clock.advance(3 * 86400)
    end(3, "deadline")
    paths = ["/admin/", CHANNELS, f"{CHANNELS}{old[0].channel_id}/change/"]
    paths += [f"{TURNS}{view}?state=failed&channel=shop&failed_in=hour" for view in ("", "act/retry/")]

    def copy(row, **fields):
        return type(row)(**{field.attname: getattr(row, field.attname) for field in row._meta.fields} | fields)

    def work_after_adding(numbers):
        turns = [copy(old[n % 2], id=new_id(), key_digest=new_id(), delivery_id=new_id(), number=-n) for n in numbers]
        DeliveryRecord.objects.bulk_create(copy(old[0].delivery, id=turn.delivery_id) for turn in turns)
        Turn.objects.bulk_create(turns)
        if connection.vendor == "postgresql":
            sql.run("ANALYZE turns_turn, outbox_deliveryrecord")
        return {path: work_of(lambda path=path: (cache.clear(), admin_client.get(path))) for path in paths}

    before, after = work_after_adding(range(10)), work_after_adding(range(10, 9000))

    assert [path for path in paths if after[path] > before[path] + 300] == []


def test_held_conversations_are_explained_by_their_code(clock):
    end(1)
    report(*sends(), "blocked", code="http_410", scope="conversation")
    clock.advance(601)

    assert "The destination is gone (http_410)" in concern("held_conversations")["cause"]


def test_a_reply_in_twelve_parts_is_one_unsent_delivery(admin_client, agent):
    agent(shop="max_length = 100")
    TurnFactory()
    complete(*claim(), "\n\n".join(["x" * 45] * 12))

    assert shop()["unsent_messages"] == 12
    assert counts(admin_client) == {("outbox", "pending"): (1, 1)}


def test_the_oldest_wait_goes_on_while_an_agent_refuses_a_turn(clock):
    TurnFactory()
    for _ in range(3):
        finish([(claim()[0].lease_id, NotSent("unreachable"))])
        clock.advance(100)

    assert shop()["oldest_wait_seconds"] == pytest.approx(300, abs=1)


def test_status_gives_an_agents_oldest_wait_whatever_holds_the_turn(clock):
    TurnFactory()
    run("pause")
    clock.advance(100)

    assert re.search(r"assistant +echo +1 +0 +100 s", run("status"))


def test_a_held_agent_with_nothing_waiting_offers_no_empty_list(admin_client, clock):
    AgentHold.objects.create(id="assistant", code="bad_key", held_at=clock.now())

    assert (concern("agent_held")["title"], ">Show<" in admin_client.get("/admin/").text) == (
        "The agent assistant is held",
        False,
    )
    TurnFactory()
    assert ">Show<" in admin_client.get("/admin/").text


def test_a_pause_is_timed_from_the_pause_and_not_from_the_oldest_message(clock):
    TurnFactory()
    clock.advance(100)
    run("pause")
    clock.advance(5)

    assert concern("paused")["seconds"] == pytest.approx(5, abs=0.5)


def test_the_timeline_has_each_pause_once_wherever_it_was_made(admin_client):
    run("pause")
    act(admin_client, f"{CHANNELS}act/resume/?name=shop")
    act(admin_client, f"{CHANNELS}act/pause/?name=shop")
    run("resume")

    assert re.findall(r"(?:Paused|Resumed) (?:by admin|from the command line)", channel_page(admin_client)) == [
        *("Paused from the command line", "Resumed by admin", "Paused by admin", "Resumed from the command line")
    ]


def test_whoever_pauses_is_warned_that_waiting_turns_expire(admin_client, clock):
    TurnFactory()
    clock.advance(1800)
    warning = "Turns that wait on shop expire: each fails after 24 h (start_within_seconds), and the first in 23 h."

    assert warning in words_of(admin_client.get(f"{CHANNELS}act/pause/?name=shop"))
    assert warning in run("pause", "--dry-run")
    assert warning in run("pause")
    assert warning in words_of(admin_client.get("/admin/"))


def test_a_channel_that_left_the_configuration_is_not_ok(admin_client, configure):
    set_paused("shop", True)
    set_paused("shop", False)
    OwnHeartbeat(Role.WORKER).beat()
    configure(DEFAULT_CONFIG.replace("shop", "other"))
    assert "State elsewhere" in channel_page(admin_client)

    Heartbeat.objects.all().delete()

    assert "State removed" in channel_page(admin_client)
    assert "Pause" not in channel_page(admin_client).partition("Timeline")[0]
    assert "shop removed" in words_of(admin_client.get(CHANNELS))


def test_a_probe_does_not_lift_the_hold_of_a_channel_that_has_something_to_send():
    turn = TurnFactory()
    complete(*claim())
    report(*sends(), "blocked", code="http_401")
    held = Channel.objects.get()

    record_probe(held.id, held.held_at, None)
    assert shop()["health"] == "held"

    cancel_delivery(turn.delivery_id)
    record_probe(held.id, held.held_at, None)
    assert shop()["health"] == "ok"
