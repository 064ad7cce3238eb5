"""What a person in Telegram sees, with a real worker loop in this process."""

import time

import pytest

from outbox.messages.queueing import announce
from outbox.models import Attempt, Channel, DeliveryRecord, Message
from tests.fakes.telegram import PERSON, Refused
from turns.models import Turn

GROUP = -100
TOPIC = {"message_thread_id": 9, "is_topic_message": True}


def ended(count=1):
    return lambda: (rows := list(DeliveryRecord.objects.exclude(settled_at=None))) and len(rows) == count and rows


def texts():
    return list(Turn.objects.order_by("accepted_at", "number").values_list("text", flat=True))


def say(text, conversation=str(PERSON), context=None):
    announce("shop", conversation, text[:20], text, (), context or {})


def test_unreadable_updates_are_counted_and_block_nothing(start, telegram):
    telegram.push(message=[1])
    telegram.push(message={"chat": None})
    telegram.write(text="nowhere", message_id=None)
    telegram.write(text="hello")
    telegram.push()
    start()(lambda: ended()() and not telegram.updates)
    assert (texts(), Channel.objects.get().skipped_events) == (["hello"], 4)


@pytest.mark.parametrize(
    "content",
    [{"giveaway": {}}, {"text": 5}, {"rich_message": {"blocks": [{"type": "hologram"}]}}, {"text": "é" * 600_000}],
    ids=["unknown", "malformed", "rich", "oversized"],
)
def test_content_that_cannot_be_read_gets_a_notice_if_it_was_for_us(start, telegram, content):
    telegram.write(GROUP, **content)
    telegram.write(8, **content, **{"from": {"id": 8}})
    telegram.write(**content)
    run_until = start(allow_from="[7]")
    run_until(lambda: not telegram.updates)
    assert [turn.phase != "handled" for turn in Turn.objects.all()] == [False]
    run_until(ended())
    assert telegram.shown() == ["I cannot read this kind of message. Please send it as text."]


def test_in_a_group_only_an_allowed_persons_mention_or_command_is_taken(start, telegram):
    telegram.write(GROUP, "chatter")
    telegram.write(GROUP, "@raven_bot stranger", **{"from": {"id": 8}})
    telegram.write(GROUP, "@raven_bot echo", **{"from": {"id": 9, "is_bot": True}})
    telegram.write(GROUP, "/status@other_bot")
    telegram.write(GROUP, "/status@Raven_bot")
    telegram.write(GROUP, "@raven_bot hello")
    start(allow_from="[7, 9]")(lambda: not telegram.updates)
    assert [turn.phase != "handled" for turn in Turn.objects.order_by("number")] == [False, True]
    assert Turn.objects.exclude(phase="handled").get().text == "hello"


def test_conflicts_make_the_channel_deaf_until_a_poll_succeeds(start, telegram):
    telegram.faults["getUpdates"] = [Refused(409, "Conflict: terminated by other getUpdates request")]
    telegram.webhook = "https://example.test/"
    run_until = start()
    for code in ("another_poller", "webhook_set"):
        run_until(Channel.objects.filter(deaf_code=code).exists)
    telegram.webhook = ""
    telegram.write(text="hello")
    run_until(ended())
    assert Channel.objects.get().deaf_code == ""


def test_the_offset_follows_update_ids_that_start_again_lower(start, telegram):
    telegram.write(text="one")
    run_until = start()
    run_until(lambda: not telegram.updates)
    telegram.update_ids = iter([12])
    telegram.write(text="two")
    run_until(lambda: not telegram.updates)
    assert (texts(), telegram.made("getUpdates")[-1]["offset"]) == (["one", "two"], 13)


def test_another_bot_inherits_neither_the_offset_nor_the_message_ids(start, telegram):
    telegram.write(text="one")
    start()(lambda: ended()() and not telegram.updates)
    telegram.me["id"], telegram.token, telegram.update_ids = 99, "99:other", iter([4990])
    run_until = start()
    run_until(lambda: len(telegram.made("getMe")) > 1)
    telegram.write(text="two", message_id=1)
    run_until(lambda: len(texts()) == 2)


def test_waiting_turns_share_one_typing_action_that_repeats(start, telegram):
    for number in range(5):
        telegram.write(text=f"m{number}")
    began_at = time.monotonic()
    start('kind = "pull"', extra="placeholder_after_seconds = 0")(lambda: len(telegram.made("sendChatAction")) > 1)
    assert time.monotonic() - began_at > 3
    assert telegram.shown() == []


def test_a_reaction_is_removed_though_the_first_two_cleanups_fail(start, telegram):
    telegram.faults["setMessageReaction"] = [None, Refused(500, "Oops"), Refused(429, "Slow", retry_after=1)]
    telegram.write(text="hello")
    (delivery,) = start()(ended())
    assert (delivery.state, telegram.reactions(), len(telegram.made("setMessageReaction"))) == ("delivered", 0, 4)


def test_a_deleted_message_leaves_nothing_to_clean(start, telegram):
    telegram.faults["setMessageReaction"] = [None, Refused(400, "Bad Request: message to react not found")]
    telegram.write(text="hello")
    assert start()(ended())[0].state == "delivered"


def test_throttled_marks_never_delay_the_answer(start, telegram):
    for method in ("setMessageReaction", "sendChatAction"):
        telegram.faults[method] = [Refused(429, "Slow", retry_after=3000)]
    telegram.write(text="hello")
    (delivery,) = start('kind = "echo"\ndelay_seconds = 1', extra="placeholder_after_seconds = 0")(ended())
    assert (delivery.state, len(telegram.shown()), len(telegram.made("sendChatAction"))) == ("delivered", 1, 1)


def test_an_unknown_send_goes_again_marked_and_a_refused_connection_unmarked(start, telegram):
    telegram.down()
    run_until = start()
    say("hello")
    run_until(lambda: Attempt.objects.filter(code="unreachable").exists())
    telegram.faults["sendMessage"] = ["drop"]
    telegram.up()
    run_until(ended())
    assert telegram.shown() == ["hello", "(Possible repeat) hello"]


def test_a_long_answer_is_paced_and_resumes_at_the_throttled_chunk(start, telegram):
    telegram.faults["sendMessage"] = [None, Refused(429, "Slow", retry_after=1)]
    chunks = [letter * 1500 for letter in "😀😁😂🤣"]
    run_until = start()
    say("\n\n".join(chunks))
    run_until(ended())
    assert (telegram.shown(), telegram.floods) == (chunks, 0)


def test_retry_after_is_stored(clock, start, telegram):
    telegram.faults["sendMessage"] = [Refused(429, "Slow", retry_after=33)]
    run_until = start()
    say("hello")
    run_until(lambda: Attempt.objects.filter(outcome="retry").exists())
    assert (Message.objects.get().due_at - clock.now()).total_seconds() == pytest.approx(33, abs=1)


def test_refused_markup_goes_as_plain_text_that_pings_nobody(start, telegram):
    telegram.faults["sendMessage"] = [Refused(400, "Bad Request: can't parse entities")]
    run_until = start()
    say("**hi** `@alice`")
    run_until(ended())
    assert [(one["text"], one.get("entities")) for one in telegram.sent[PERSON]] == [("**hi** `@\u2060alice`", None)]


def test_a_deleted_topic_fails_visibly_and_the_group_sees_nothing(start, telegram):
    telegram.deleted_topics.add(9)
    telegram.write(GROUP, "@raven_bot **hello**", **TOPIC)
    (delivery,) = start()(ended())
    assert (delivery.state, delivery.code, telegram.shown(GROUP)) == ("failed", "topic_gone", [])
    assert len(telegram.made("sendMessage")) == 1


def test_each_subscriber_who_writes_to_a_channel_has_a_conversation_of_their_own(start, telegram):
    telegram.write_to_channel(GROUP, 7, "mine")
    telegram.write_to_channel(GROUP, 8, "@raven_bot theirs")
    run_until = start('kind = "echo"\ndelay_seconds = 0.3', extra="placeholder_after_seconds = 0")
    say("news", f"{GROUP}:dm:9")
    run_until(lambda: not telegram.updates)
    assert set(Turn.objects.values_list("conversation__address", flat=True)) == {"-100:dm:7", "-100:dm:8"}
    run_until(ended(3))
    sent = {message["direct_messages_topic_id"]: message["text"] for message in telegram.sent[GROUP]}
    assert (sent, telegram.made("sendChatAction")) == ({7: "mine", 8: "theirs", 9: "news"}, [])


def test_a_bot_that_is_logged_out_holds_its_replies_until_it_is_back(start, telegram):
    telegram.logged_out = True
    run_until = start()
    say("**hello**")
    assert run_until(Attempt.objects.exclude(outcome="").first).outcome == "blocked"
    assert Channel.objects.get().held_code == "logged_out"
    telegram.logged_out = False
    assert (run_until(ended())[0].state, telegram.shown()) == ("delivered", ["hello"])


def test_an_answer_follows_its_group_through_an_upgrade(start, telegram):
    telegram.upgraded[GROUP] = moved = -1009876543210
    telegram.write(GROUP, "@raven_bot hello")
    (delivery,) = start()(ended())
    assert (delivery.state, delivery.context["chat_id"]) == ("delivered", moved)
    assert ["reply_parameters" in message for message in telegram.sent[moved]] == [False]


@pytest.mark.parametrize(("conversation", "context"), [("nowhere", {}), ("7", {"topic_id": "x"})])
def test_an_unreadable_context_fails_visibly(start, telegram, conversation, context):
    run_until = start()
    say("hello", conversation, context)
    assert (run_until(ended())[0].code, telegram.made("sendMessage")) == ("unreadable_context", [])


@pytest.mark.parametrize(
    ("status", "outcome"), [(400, "rejected"), (401, "blocked"), (403, "rejected"), (404, "blocked"), (502, "unknown")]
)
def test_each_error_gives_its_outcome_and_is_never_quoted(clock, start, telegram, status, outcome, caplog):
    telegram.faults["sendMessage"] = [Refused(status, telegram.token)]
    run_until = start()
    say("hello")
    attempt = run_until(Attempt.objects.exclude(outcome="").first)
    assert (attempt.outcome, len(telegram.made("sendMessage"))) == (outcome, 1)
    assert telegram.token not in attempt.code + caplog.text
