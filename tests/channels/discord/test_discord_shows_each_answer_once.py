from datetime import timedelta

import pytest
from aiohttp import web
from django.db.models import F

from outbox.messages.queueing import announce
from outbox.models import Attempt, Channel, DeliveryRecord, Message
from raven_reliability.channels.discord.buckets import Buckets
from raven_reliability.channels.discord.rendering import render
from tests.fakes.discord_world import BEN, HISTORY, REACT, SEND
from tests.harness.steps import complete, perform_one
from turns.runners.verbs import Draft

SIGN = "\n\n(still writing…)"
PINGS = f"@everyone @here <@{BEN}> <@&7>"
A, B = "a" * 1500, "b" * 1500


def unknowns():
    return Attempt.objects.filter(outcome="unknown").count()


def draft(run, text):
    perform_one(run.lease_id, Draft(text=text))


@pytest.fixture
def writing(open_chat):
    """A run that shows its first draft."""
    chat = open_chat(placeholder=0)
    chat.say()
    draft(run := chat.claim(), "One")
    chat.hurry_until(lambda: chat.seen() == ["One" + SIGN] and not Attempt.objects.filter(closed_at=None))
    return chat, run


def test_a_draft_grows_in_place_and_becomes_the_answer_and_nothing_pings(writing):
    chat, run = writing
    draft(run, PINGS)
    chat.hurry_until(lambda: chat.seen() == [PINGS + SIGN])
    complete(run, f"{PINGS} {A}\n\n{B} {PINGS}")
    assert (chat.settle(), chat.seen(), chat.pings) == (["delivered"], [f"{PINGS} {A}", f"{B} {PINGS}"], [])
    assert (len(chat.called("post")), chat.reactions(chat.general)) == (2, 0)


def test_drafts_leave_a_buckets_last_call_to_the_answer(open_chat):
    chat = open_chat(placeholder=0)
    chat.limits["edit"] = (3, 600)
    chat.say()
    run = chat.claim()
    chat.run_until(chat.seen)
    paced = Attempt.objects.filter(code="paced", message__type="progress")
    for number in range(3):
        draft(run, f"number {number}")
        chat.hurry_until(lambda n=number: f"number {n}\n" in chat.seen()[0] or paced.exists())
    complete(run)
    assert (chat.settle(), chat.seen(), len(chat.called("post"))) == (["delivered"], ["done"], 1)
    assert [call.status for call in chat.called("edit")] == [200] * 3


def test_a_throttled_draft_holds_up_no_answer_and_no_edit_is_tried_meanwhile(writing):
    chat, run = writing
    chat.faults["edit"], edits = [429], len(chat.called("edit"))
    draft(run, "Two")
    chat.hurry_until(lambda: len(chat.called("edit")) > edits and not Attempt.objects.filter(closed_at=None))
    complete(run)
    assert (chat.settle(), chat.seen(), len(chat.called("edit"))) == (["delivered"], ["done"], edits + 1)


def test_a_long_answer_keeps_to_its_bucket_and_arrives_whole_and_in_order(chat):
    chat.limits["post"] = (2, 0.3)
    chat.say()
    chat.answer("\n\n".join(chunks := [f"{number}{'😀' * 900}" for number in range(6)]))
    assert (chat.settle(), chat.seen()) == (["delivered"], chunks)
    assert {call.status for call in chat.called("post")} == {200}


def test_replies_that_waited_for_hours_go_marked_late_in_order_and_within_the_bucket(server, clock):
    for number in range(20):
        announce("shop", server.general, f"key{number}", str(number), (), {})
    clock.advance(15 * 3600)
    server.start().run_until(lambda: clock.advance(0.1) or len(server.seen()) == 20)
    assert server.seen() == [f"(Sent late) {number}" for number in range(20)]
    assert {call.status for call in server.called("post")} == {200}


def test_routes_share_a_named_bucket_in_one_channel_and_calls_in_flight_count():
    buckets = Buckets()
    said = {"Bucket": "shared", "Limit": "1", "Remaining": "0", "Reset-After": "60"}
    for route in ("PUT", "DELETE"):
        buckets.learn(route, route, {f"X-RateLimit-{key}": value for key, value in said.items()})
    assert buckets.take("DELETE", "PUT") > 30
    assert [bool(buckets.take("PUT", "another channel")) for _ in range(2)] == [False, True]


@pytest.mark.parametrize("fault", [429, "global"])
def test_a_429_outlasts_a_restart_and_the_reply_resumes_at_that_chunk(chat, configure, clock, fault):
    chat.faults["post"] = [None, fault]
    chat.say()
    chat.answer(f"{A}\n\n{B}")
    chat.run_until(lambda: Attempt.objects.filter(code="rate_limited"))
    chat.stop()
    configure(chat.toml())
    announce("shop", other := chat.new_channel(), "key", "news", (), {})
    chat.start().hear()
    chat.run_until(lambda: fault == "global" or chat.shown(other))
    assert (chat.seen(), bool(chat.shown(other))) == ([A], fault == 429)
    clock.advance(34)
    assert (set(chat.settle()), chat.seen()) == ({"delivered"}, [A, B])


@pytest.mark.parametrize("fault", ["lost", "landed"])
@pytest.mark.parametrize("chunk", [0, 1])
def test_an_unknown_post_is_shown_once_even_beside_a_chunk_with_the_same_text(chat, either_way, chunk, fault):
    chat.faults["post"] = [*[None] * chunk, fault]
    chat.say()
    chat.answer(f"{A}\n\n{A}")
    assert (chat.settle(), chat.seen(), unknowns()) == (["delivered"], [A, A], 1)


def test_while_the_nonce_is_remembered_no_look_is_needed(chat):
    chat.permissions &= ~HISTORY
    chat.faults["post"] = [None, "landed"]  # the first try is refused as a reply
    chat.say()
    chat.answer("done")
    assert (chat.settle(), chat.seen(), unknowns(), chat.called("history")) == (["delivered"], ["done"], 1, [])


def test_once_the_nonce_is_forgotten_and_history_cannot_be_read_a_resend_is_marked(chat, late):
    chat.permissions &= ~HISTORY
    chat.faults["post"] = [None, "landed"]
    chat.say()
    chat.answer("done")
    assert (chat.settle(), chat.seen()) == (["delivered"], ["done", "(Possible repeat) done"])


def test_a_look_that_fails_for_now_is_made_again_and_marks_nothing(chat, late):
    chat.faults.update(post=["landed"], history=["lost"])
    chat.say()
    chat.answer("done")
    assert (chat.settle(), chat.seen()) == (["delivered"], ["done"])


def test_another_turns_answer_is_not_taken_for_ours(open_chat, late):
    chat = open_chat(while_busy="queue")
    chat.faults["post"] = [None, "lost"]
    chat.say(), chat.say()
    chat.answer("ok"), chat.answer("ok")
    assert (chat.settle(), chat.seen()) == (["delivered"] * 2, ["ok", "ok"])


@pytest.mark.parametrize("fault", ["lost", "landed"])
@pytest.mark.parametrize("answer", ["done", ""])
def test_a_placeholder_with_an_unknown_outcome_is_not_stranded(open_chat, late, fault, answer):
    chat = open_chat(placeholder=0)
    chat.faults["post"] = [fault]
    chat.say()
    chat.run_until(unknowns)
    chat.answer(answer)
    assert (chat.settle(), chat.seen()) == (["delivered"], [answer] if answer else [])


def test_a_silent_ending_is_cleaned_up_though_the_first_tries_fail(working):
    working.faults.update(delete=["lost", "landed"], unreact=["lost", "lost"])
    working.answer("")
    assert (working.settle(), working.seen(), working.reactions(working.general)) == (["delivered"], [], 0)


@pytest.mark.parametrize("code", [10008, 30046, 50083])
def test_a_placeholder_that_cannot_be_edited_gives_way_to_a_post(working, code):
    working.faults["edit"] = [code]
    working.answer("done")
    assert (working.settle(), working.seen()) == (["delivered"], ["done"])


def test_the_answer_to_a_long_task_is_posted_anew(working):
    Message.objects.filter(type="progress").update(first_tried_at=F("first_tried_at") - timedelta(minutes=2))
    working.answer("done")
    assert (working.settle(), working.seen(), working.called("edit")) == (["delivered"], ["done"], [])


def test_a_missing_permission_to_react_and_a_deleted_question_cost_no_answer(chat):
    chat.permissions &= ~REACT
    question = chat.say()
    run = chat.claim()
    chat.run_until(lambda: chat.called("react"))
    chat.delete(question)
    complete(run)
    assert (chat.settle(), chat.seen(), Channel.objects.get().held_at) == (["delivered"], ["done"], None)


def test_a_refused_connection_token_or_address_holds_the_channel_and_marks_nothing(chat):
    chat.say()
    run = chat.claim()
    chat.run_until(lambda: Message.objects.filter(type="reaction", state="sent"))
    chat.down()
    complete(run)
    chat.run_until(lambda: Channel.objects.get().held_code == "unreachable")
    chat.faults["post"] = [web.Response(status=401), 40333]
    chat.up()
    assert (chat.settle(), chat.seen(), unknowns()) == (["delivered"], ["done"], 0)
    blocked = Attempt.objects.filter(outcome="blocked").values_list("code", flat=True)
    assert set(blocked) == {"unreachable", "bad_token", "blocked_by_cloudflare"}


def test_a_reply_waits_out_failing_sends(chat, either_way):
    chat.sends_fail_with = 502
    chat.say()
    chat.answer("done")
    chat.hurry_until(lambda: unknowns() > 5)
    chat.sends_fail_with = None
    assert (chat.settle(), chat.seen()) == (["delivered"], ["done"])


@pytest.mark.parametrize("code", ["unknown_channel", "missing_permissions"])
def test_a_reply_that_can_never_go_fails_once_visibly_and_goes_nowhere_else(chat, code):
    chat.say(channel=(channel := chat.new_thread() if code == "unknown_channel" else chat.general))
    run = chat.claim()
    chat.permissions &= ~SEND
    if code == "unknown_channel":
        del chat.channels[channel]
    complete(run)
    assert (chat.settle(), DeliveryRecord.objects.get().code, len(chat.called("post"))) == (["failed"], code, 1)


def test_refused_markup_goes_as_it_was_written(chat):
    chat.faults["post"] = [50035]
    chat.say()
    chat.answer("# a")
    assert (chat.settle(), chat.seen()) == (["delivered"], ["# a"])


def test_a_conversation_that_is_no_id_fails_visibly(chat):
    announce("shop", "../users/@me", "key", "news", (), {})
    assert (chat.settle(), DeliveryRecord.objects.get().code) == (["failed"], "unreadable_context")


@pytest.mark.parametrize(
    ("markdown", "shown"),
    [
        ("# A **b**\n\n__c__ _d_ ~~e~~ `f*`", "**A b**\n\n**c** *d* ~~e~~ `f*`"),
        ("**注意：**明天下雨", "**注意：**明天下雨"),
        ("a || b, 2 * 3, snake_case, https://x.example/a_b_", r"a \|\| b, 2 \* 3, snake_case, https://x.example/a_b_"),
        ("[a](https://x.example/(1))", "[a](https://x.example/%281%29)"),
        ("[https://a.example](https://b.example)", "https://a.example (https://b.example)"),
        ("| a | bb |\n|-|-|\n| 1 | 2 |", "```\na | bb\n1 | 2\n```"),
        ("> a\n> b\n\n````md\n```\n````", "> a\n> b\n\n```md\n`\u200b`\u200b`\n```"),
        ("2 * " * 450, ("2 * " * 450).strip()),
    ],
    ids=range(8),
)
def test_markdown_is_shown_in_discords_dialect_if_that_fits(markdown, shown):
    assert render(markdown) == shown
