"""What a Telegram channel's page says of strangers, and of a token that was mended."""

import time

from django.db import connection
from django.test.utils import CaptureQueriesContext

from outbox.messages.conversations import register_channels
from outbox.models import Channel
from raven_reliability.worker.listeners import FILL_SECONDS, SMALL_BATCH
from tests.fakes.telegram import Refused
from tests.harness.operators import CHANNELS
from turns.models import Turn

STRANGER = {"from": {"id": 8}}


def test_a_strangers_messages_are_counted_on_the_channels_page(start, telegram, admin_client):
    telegram.write(8, "canary", **STRANGER)
    telegram.edit(8, "an edit is no new message")
    telegram.write(-100, "nor is a bot's counted", **{"from": {"id": 9, "is_bot": True}})
    telegram.write(-100, "@raven_bot canary", **STRANGER)
    telegram.write(text="hello")

    start(allow_from="[7]")(lambda: Turn.objects.exists() and Channel.objects.get().ignored_messages)

    page = admin_client.get(f"{CHANNELS}{Channel.objects.get().pk}/change/").text
    assert ("2 messages ignored" in page, "canary" in page, Turn.objects.count()) == (True, False, 1)


def test_a_flood_of_strangers_shares_its_commits(start, telegram):
    """They come one at a time, so a listener that never rested would store its cursor for each."""
    run_until = start(allow_from="[7]")
    run_until(Channel.objects.exclude(heard_at=None).exists)
    flood, began_at = iter(range(100)), time.monotonic()

    def write_one_more():
        if next(flood, None) is None:
            return Channel.objects.get().ignored_messages == 100
        telegram.write(8, "spam", **STRANGER)

    with CaptureQueriesContext(connection) as queries:
        run_until(write_one_more)

    cursors = [one for one in queries if one["sql"].startswith("UPDATE") and '"cursor" =' in one["sql"]]
    assert 0 < len(cursors) <= (time.monotonic() - began_at) / FILL_SECONDS + 100 / SMALL_BATCH + 1


def test_a_held_channel_with_nothing_to_send_is_released_once_it_is_mended(start, telegram):
    register_channels(["shop"])
    Channel.objects.update(held_at="2000-01-01T00:00Z", held_code="unreachable")
    telegram.faults["getMe"] = [Refused(401, "Unauthorized")] * 100
    start()(Channel.objects.filter(held_code="bad_token").exists)

    telegram.faults.clear()
    start()(Channel.objects.filter(held_at=None, held_code="").exists)

    assert telegram.made("sendMessage") == []
