import pytest

from outbox.messages.queueing import announce
from outbox.models import Attempt, Channel, DeliveryRecord, Message
from raven_reliability.channels.slack.mrkdwn import render
from tests.channels.slack.team import POST
from tests.harness.in_process import PAST
from tests.harness.steps import complete


def unknowns():
    return Attempt.objects.filter(outcome="unknown").count()


def test_a_long_answer_begins_in_the_placeholder_and_the_rest_follows(working):
    working.answer("é&" * 1000)
    assert working.settle() == ["delivered"]
    assert "".join(working.shown("C1")) == "é&amp;" * 1000
    assert (len(working.called("chat.update")), working.reactions("C1")) == (1, 0)


def test_a_silent_ending_is_cleaned_up_though_the_first_tries_fail(working):
    working.faults.update({"chat.delete": ["lost", "landed"], "reactions.remove": ["internal_error", "missing_scope"]})
    working.answer("")
    assert working.settle() == ["delivered"]
    assert (working.shown("C1"), working.reactions("C1")) == ([], 0)


@pytest.mark.parametrize("error", ["message_not_found", "edit_window_closed"])
def test_a_placeholder_that_cannot_be_edited_gives_way_to_a_post(working, error):
    working.faults["chat.update"] = [error]
    working.answer("done")
    assert (working.settle(), working.shown("C1")) == (["delivered"], ["done"])


@pytest.mark.parametrize("keeps_metadata", [True, False])
@pytest.mark.parametrize("fault", ["lost", "landed"])
def test_an_unknown_post_is_shown_once_even_after_a_chunk_with_the_same_text(chat, fault, keeps_metadata):
    chat.keeps_metadata, chat.page_size, chat.faults[POST] = keeps_metadata, 1, [None, fault]
    chat.write()
    chat.answer("\n\n".join(["a" * 3000] * 2))
    assert (chat.settle(), chat.shown("C1")) == (["delivered"], ["a" * 3000] * 2)


def test_without_metadata_another_turns_answer_is_not_taken_for_ours(open_chat):
    chat = open_chat(while_busy="queue")
    chat.keeps_metadata, chat.faults[POST] = False, [None, "lost"]
    chat.write("D1"), chat.write("D1")
    chat.answer("ok"), chat.answer("ok")
    chat.settle()
    assert [text.removeprefix("(Possible repeat) ") for text in chat.shown("D1")] == ["ok", "ok"]


@pytest.mark.parametrize("fault", ["lost", "landed"])
def test_without_metadata_only_our_own_placeholder_is_removed(open_chat, fault):
    chat = open_chat(placeholder=0, while_busy="queue", drafts=False)
    chat.keeps_metadata, chat.faults[POST] = False, [fault]
    chat.write("D1"), chat.write("D1")
    chat.run_until(lambda: unknowns() and Message.objects.filter(type="progress", state="sent").exists())
    theirs = chat.messages["D1"][-1]
    chat.answer("first")
    cleanups = Message.objects.filter(
        type="cleanup", target_id__in=Message.objects.filter(type="progress").values("id")
    )

    def has_looked():
        cleanups.filter(state="pending").update(due_at=PAST)
        return Attempt.objects.filter(message__in=cleanups).exclude(outcome="").exists()

    chat.run_until(has_looked)
    assert theirs in chat.messages["D1"]
    chat.answer("second")
    assert (chat.settle(), chat.shown("D1")) == (["delivered"] * 2, ["first", "second"])


def test_without_the_scope_to_look_a_resend_is_marked(chat):
    chat.scopes.remove("channels:history")
    chat.faults[POST] = ["landed"]
    chat.write()
    chat.answer("done")
    assert (chat.settle(), chat.shown("C1")) == (["delivered"], ["done", "(Possible repeat) done"])


@pytest.mark.parametrize("fault", ["missing_scope", 429])
def test_a_refused_reaction_does_not_hold_up_the_answer(chat, fault):
    chat.faults["reactions.add"] = [fault]
    chat.write()
    chat.run_until(lambda: Attempt.objects.exclude(outcome="").exists())
    assert not Channel.objects.get().held_at
    assert not Channel.objects.get().posts_resume_at
    chat.answer("done")
    assert (chat.settle(), chat.shown("C1")) == (["delivered"], ["done"])


def test_a_429_is_stored_and_the_reply_resumes_at_that_chunk(chat):
    chat.faults[POST] = [None, 429]
    chat.write()
    chat.answer(f"{'a' * 3000}\n\n{'b' * 3000}")
    chat.run_until(lambda: Channel.objects.get().posts_resume_at)
    throttled = Attempt.objects.get(code="ratelimited")
    assert (Channel.objects.get().posts_resume_at - throttled.closed_at).total_seconds() == 33
    Channel.objects.update(posts_resume_at=None)
    assert (chat.settle(), chat.shown("C1")) == (["delivered"], ["a" * 3000, "b" * 3000])


def test_a_refused_connection_or_token_holds_the_channel_and_marks_nothing(chat):
    chat.write()
    run = chat.claim()
    chat.down()
    complete(run)
    chat.run_until(lambda: Channel.objects.get().held_code == "unreachable")
    chat.faults[POST] = ["token_expired"]
    chat.up()
    chat.run_until(lambda: Channel.objects.get().held_code == "token_expired")
    assert (chat.settle(), chat.shown("C1"), unknowns()) == (["delivered"], ["done"], 0)


def test_refused_markup_goes_as_plain_text(chat):
    chat.faults[POST] = ["invalid_blocks"]
    chat.write()
    chat.answer("**a** <!here>")
    assert (chat.settle(), chat.shown("C1")) == (["delivered"], ["**a** &lt;!here&gt;"])


def test_the_reply_to_a_deleted_question_fails_visibly_and_is_never_posted(chat):
    chat.delete("C1", chat.write()["ts"])
    chat.answer("done")
    assert (chat.settle(), chat.called(POST)) == (["failed"], [])
    assert DeliveryRecord.objects.get().code == "thread_not_found"


def test_a_thread_goes_on_under_a_question_that_was_deleted_after_the_placeholder(working):
    question = working.messages["C1"][0]["ts"]
    working.delete("C1", question)
    working.answer(f"{'a' * 3000}\n\n{'b' * 3000}")
    assert working.settle() == ["delivered"]
    assert [post.get("thread_ts") for post in working.messages["C1"][1:]] == [question] * 2


@pytest.mark.parametrize("keeps_metadata", [True, False])
@pytest.mark.parametrize("faults", [{}, {POST: "landed"}, {"chat.delete": "lost"}, {"chat.delete": 429}], ids=str)
def test_a_reply_that_lands_at_the_top_level_all_the_same_is_taken_down(chat, faults, keeps_metadata):
    chat.keeps_metadata = keeps_metadata
    chat.faults.update({method: [fault] for method, fault in (faults | {"chat.getPermalink": "lost"}).items()})
    chat.delete("C1", chat.write()["ts"])
    chat.answer("done")
    assert (chat.settle(), chat.shown("C1"), len(chat.called(POST))) == (["failed"], [], 1)


def test_a_placeholder_that_landed_at_the_top_level_unconfirmed_is_taken_down(open_chat):
    chat = open_chat(placeholder=0)
    chat.faults.update({"chat.getPermalink": ["lost"], POST: ["landed"]})
    chat.delete("C1", chat.write()["ts"])
    chat.run_until(unknowns)
    chat.answer("")
    assert (chat.settle(), chat.shown("C1"), len(chat.called(POST))) == (["delivered"], [], 1)


def test_an_answer_in_the_placeholder_keeps_its_links(working):
    working.answer("[a](https://x.example) & b")
    assert (working.settle(), working.shown("C1")) == (["delivered"], ["<https://x.example|a> &amp; b"])


def test_a_reply_waits_out_failing_sends(chat):
    chat.sends_fail_with = 502
    chat.write()
    chat.answer("done")
    chat.run_until(unknowns)
    chat.sends_fail_with = None
    assert (chat.settle(), chat.shown("C1")) == (["delivered"], ["done"])


def test_a_proactive_message_needs_only_a_channels_id(chat):
    announce("shop", "C7", "key", "news", (), {})
    assert (chat.settle(), chat.shown("C7")) == (["delivered"], ["news"])


def test_an_unreadable_context_fails_visibly(chat):
    chat.write()
    DeliveryRecord.objects.update(context={"channel": ["C1"]})
    chat.answer("done")
    assert (chat.settle(), DeliveryRecord.objects.get().code) == (["failed"], "unreadable_context")


@pytest.mark.parametrize(
    ("markdown", "shown"),
    [
        ("# A **b**\n\n*c* ~~d~~ `e<`", "*A b*\n\n_c_ ~d~ `e&lt;`"),
        ("[a **b**](https://x.example/?a=1&b=2)", "<https://x.example/?a=1&amp;b=2|a b>"),
        ("> a\n> b\n\n```py\nx\n```", "> a\n> b\n\n```\nx\n```"),
        ("<!channel> &lt;@U1&gt; [x](!here)", "&lt;!channel&gt; &lt;@U1&gt; [x](!here)"),
    ],
)
def test_markdown_is_shown_as_mrkdwn_and_pings_nobody(markdown, shown):
    assert render(markdown) == shown
