"""What Slack's silence would hide: a revoked token, and the messages of strangers."""

from outbox.models import Channel
from raven_reliability.channels.slack import Slack
from raven_reliability.serving.strangers import StrangerCounts
from turns.models import Turn
from turns.monitoring.concerns import find_concerns
from turns.monitoring.overview import read_overview


def test_a_token_that_is_revoked_while_all_is_quiet_is_noticed_and_so_is_its_mending(open_chat, monkeypatch):
    monkeypatch.setattr(Slack, "probe_every_seconds", 0.05)
    chat = open_chat()
    chat.run_until(Channel.objects.exclude(heard_at=None).exists)

    chat.faults["auth.test"] = ["token_revoked"] * 1000
    chat.run_until(lambda: read_overview().channels[0].health == "held")
    (concern,) = find_concerns(read_overview())
    assert (concern.code, "channels.shop.bot_token" in concern.advice) == ("token_revoked", True)

    chat.faults.clear()
    chat.run_until(lambda: read_overview().channels[0].health == "ok")


def test_a_strangers_mention_is_counted_once_although_slack_tells_of_it_twice(either_mode):
    chat = either_mode
    event = chat.write(user="USTRANGER")
    chat.tell(event | {"type": "app_mention"})
    chat.tell(chat.edit("C1", event["ts"], "an edit is no new message"))
    chat.write(user="UOTHER", bot_id="B2")
    chat.write("D1", "hello", user="USTRANGER")

    chat.run_until(lambda: Channel.objects.get().ignored_messages >= 2)

    assert (Channel.objects.get().transport.strangers.count, Turn.objects.count()) == (2, 0)


def test_a_flood_at_the_hook_makes_no_query_until_it_is_stored_all_at_once(chat, django_assert_num_queries):
    with django_assert_num_queries(0):
        for _ in range(20):
            chat.write(user="USTRANGER")

    StrangerCounts().store()

    assert Channel.objects.get().ignored_messages == 20
