"""What a person in Weixin sees. The stand-in takes only that person's newest token, and ten replies for each."""

import pytest

from outbox.messages.queueing import announce
from outbox.models import Attempt, Channel, Conversation, DeliveryRecord
from raven_reliability.channels.weixin.rendering import render
from tests.fakes.weixin import PERSON
from tests.harness import steps
from turns.models import Turn
from turns.monitoring.concerns import find_concerns
from turns.monitoring.overview import read_overview
from turns.runners.verbs import Draft


def say(text, person=PERSON):
    return announce("shop", person, text[:20], text, (), {})


def is_held():
    return Conversation.objects.filter(held_code="ret_-2").exists()


def test_a_reply_uses_the_token_of_a_later_message_even_after_a_restart(start, weixin):
    weixin.write(PERSON, "slow")
    run_until = start("pull")
    (run,) = run_until(steps.claim)
    weixin.write(PERSON, "later")
    weixin.write("bob", "another's token is newer still")
    run_until(lambda: Turn.objects.count() == 3)
    run_until = start("pull")
    steps.complete(run, "done")
    say("reminder")
    run_until(lambda: weixin.shown[PERSON] == ["done", "reminder"])
    assert not weixin.refused


def test_what_is_over_the_quota_is_held_alone_and_goes_on_when_that_person_writes(start, weixin):
    weixin.quota, chunks = 2, [f"{letter * 3000}" for letter in "abc"]
    weixin.write(PERSON, "\n\n".join(chunks))
    run_until = start()
    run_until(is_held)
    refusal = Attempt.objects.get(outcome="blocked")
    assert (Conversation.objects.get().resumes_at - refusal.closed_at).total_seconds() >= 60
    weixin.write("bob", "hello")
    run_until(lambda: weixin.shown["bob"])
    assert (weixin.shown[PERSON], weixin.refused[PERSON]) == (chunks[:2], 1)
    weixin.write(PERSON, "go on")
    run_until(lambda: weixin.shown[PERSON] == [*chunks, "go on"])


def test_a_proactive_message_waits_for_someone_who_has_never_written(start, weixin):
    run_until = start()
    say("reminder")
    run_until(is_held)
    weixin.write(PERSON, "hello")
    run_until(lambda: weixin.shown[PERSON] == ["reminder", "hello"])


@pytest.mark.parametrize("ending", ["done", ""])
def test_progress_is_only_typing_which_stops_however_the_turn_ends(start, weixin, ending):
    weixin.write(PERSON, "work")
    weixin.faults["sendtyping"] = [{"ret": -2}]
    run_until = start("pull", extra="drafts = true")
    (run,) = run_until(steps.claim)
    steps.perform_one(run.lease_id, Draft(text="half"))
    run_until(lambda: weixin.typing)
    steps.complete(run, ending)
    run_until(DeliveryRecord.objects.filter(state="delivered").exists)
    assert (weixin.shown[PERSON], weixin.typing) == ([ending] if ending else [], set())
    assert not Attempt.objects.filter(outcome="blocked").exists()


@pytest.mark.parametrize(("faults", "left"), [([502, "lost"], set()), ([{"ret": -2}], {PERSON})])
def test_stopping_the_typing_is_retried_and_fails_no_delivery(start, weixin, faults, left):
    weixin.write(PERSON, "work")
    run_until = start("pull")
    (run,) = run_until(steps.claim)
    run_until(Attempt.objects.filter(outcome="sent").exists)
    weixin.faults["sendtyping"] = list(faults)
    steps.complete(run, "done")
    run_until(DeliveryRecord.objects.filter(state="delivered").exists)
    assert (weixin.shown[PERSON], weixin.typing, weixin.faults["sendtyping"]) == (["done"], left, [])


def test_a_throttled_reply_goes_on_at_the_chunk_that_was_refused(start, weixin):
    weixin.faults["sendmessage"], chunks = [None, 429], [letter * 3000 for letter in "abc"]
    run_until = start()
    weixin.write(PERSON, "\n\n".join(chunks))
    run_until(DeliveryRecord.objects.filter(state="delivered").exists)
    assert weixin.shown[PERSON] == chunks


def test_a_wait_that_weixin_asks_for_is_stored_for_the_whole_channel(start, weixin):
    weixin.faults["sendmessage"], weixin.retry_after = [429], 33
    run_until = start()
    say("hello")
    refusal = run_until(Attempt.objects.filter(code="http_429").first)
    assert (Channel.objects.get().posts_resume_at - refusal.closed_at).total_seconds() == 33


def test_a_reply_that_could_not_connect_goes_again_unmarked(start, weixin):
    weixin.write(PERSON, "work")
    run_until = start("pull", extra="placeholder_after_seconds = 600")
    (run,) = run_until(steps.claim)
    weixin.down()
    run_until = start("pull")  # which has no connection left open
    steps.complete(run, "done")
    run_until(Channel.objects.filter(held_code="unreachable").exists)
    weixin.up()
    assert run_until(lambda: weixin.shown[PERSON]) == ["done"]


def test_a_reply_outlasts_more_502s_than_it_has_resends(start, weixin):
    weixin.faults["sendmessage"] = [502] * 4
    weixin.write(PERSON, "hello")
    assert start()(lambda: weixin.shown[PERSON]) == ["(Possible repeat) hello"]


@pytest.mark.parametrize(
    ("fault", "outcome", "code"),
    [
        ({"ret": -2}, "blocked", "ret_-2"),
        ({"ret": 0, "errcode": -2}, "blocked", "ret_-2"),
        ({"ret": -14}, "blocked", "login_expired"),
        ({"ret": -3, "errmsg": "their words"}, "rejected", "ret_-3"),
        ({"ret": -1}, "unknown", "server_error"),
        ({"ret": "their words"}, "unknown", "unreadable_answer"),
        (200, "unknown", "unreadable_answer"),
        (429, "retry", "http_429"),
        (404, "blocked", "http_404"),
    ],
)
def test_no_refusal_is_taken_for_sent(start, weixin, fault, outcome, code):
    weixin.faults["sendmessage"] = [fault]
    run_until = start()
    say("hello")
    attempt = run_until(Attempt.objects.exclude(closed_at=None).order_by("claimed_at").first)
    assert (attempt.outcome, attempt.code) == (outcome, code)


@pytest.mark.parametrize(("fault", "unmarked"), [("lost", ["hello"]), (502, [])])
def test_an_unconfirmed_reply_is_marked_when_it_is_sent_again(start, weixin, fault, unmarked):
    weixin.faults["sendmessage"] = [fault]
    weixin.write(PERSON, "hello")
    start()(DeliveryRecord.objects.filter(state="delivered").exists)
    assert weixin.shown[PERSON] == [*unmarked, "(Possible repeat) hello"]
    assert len({call["msg"]["client_id"] for call in weixin.calls["sendmessage"]}) == 1


def test_an_expired_login_holds_the_channel_and_says_how_to_log_in(start, weixin):
    weixin.write(PERSON, "work")
    run_until = start("pull")
    (run,) = run_until(steps.claim)
    weixin.token = "another"
    steps.complete(run, "done")
    run_until(Channel.objects.filter(held_code="login_expired", deaf_code="login_expired").exists)
    concerns = {one.kind: one for one in find_concerns(read_overview())}
    for kind in ("held", "deaf"):
        assert concerns[kind].advice.startswith("Run `raven-reliability login shop`")
    start("pull")(lambda: weixin.shown[PERSON] and Channel.objects.filter(held_code="", deaf_code="").exists())
    assert weixin.shown[PERSON] == ["done"]


TABLE = "| 名称 | n |\n|---|--:|\n| a \\| b | 1 |"


@pytest.mark.parametrize(
    ("source", "shown"),
    [
        ("**注意：**明天下雨", "**注意**：明天下雨"),
        ("*明天* and *soon*", "明天 and *soon*"),
        ("##### **Small**\n\n- a\n- b", "**Small**\n\n• a\n• b"),
        ("![chart](https://x.test/a_b.png) <https://x.test>", "chart (https://x.test/a_b.png) https://x.test"),
        (f"Sizes:\n\n{TABLE}\n\n*好*", f"Sizes:\n\n{TABLE}\n\n好"),
        ("````md\n```\n*中*\n```\n````", "````md\n```\n*中*\n```\n````"),
        ("> one\n> two `a*b*`", "> one\n> two `a*b*`"),
        (r"my\_file\! **open", "my_file! **open"),
        (r"\*not italic\*", r"\*not italic\*"),
        ("#", "#"),
        ("# a\n" * 1000, "# a\n" * 1000),
    ],
    ids=range(11),
)
def test_markdown_is_cut_down_to_what_weixin_shows(source, shown):
    assert render(source) == shown


def test_a_mark_does_not_break_the_block_after_it():
    assert render("```\nls\n```", "(Sent late) ") == "(Sent late)\n\n```\nls\n```"
