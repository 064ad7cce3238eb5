from datetime import timedelta

import pytest
from django.db.models import F

from outbox.models import Attempt, Channel, Message
from tests.channels.slack.team import EDIT, POST
from tests.harness.in_process import PAST
from tests.harness.steps import complete, perform_one
from turns.runners.verbs import Draft

SIGN = "\n\n(still writing…)"


def draft(run, text):
    perform_one(run.lease_id, Draft(text=text))


@pytest.fixture
def writing(open_chat):
    """A run that shows its first draft."""
    chat = open_chat(placeholder=0)
    chat.write()
    draft(run := chat.claim(), "One")
    chat.hurry_until(lambda: chat.shown("C1") == ["One" + SIGN] and not Attempt.objects.filter(closed_at=None))
    return chat, run


def test_a_draft_grows_in_place_pings_nobody_and_becomes_the_answer(writing):
    chat, run = writing
    draft(run, "One **two** <!channel> <@UBOB>")
    chat.hurry_until(lambda: chat.shown("C1") == ["One *two* &lt;!channel&gt; &lt;@UBOB&gt;" + SIGN])
    complete(run, "Three")
    assert (chat.settle(), chat.shown("C1"), len(chat.called(POST))) == (["delivered"], ["Three"], 1)


def test_drafts_leave_room_for_answers(writing):
    chat, run = writing
    for number in range(100):
        draft(run, f"number {number}")
        chat.hurry_until(
            lambda n=number: f"number {n}\n" in chat.shown("C1")[0] or Attempt.objects.filter(code="paced")
        )
        if Attempt.objects.filter(code="paced"):
            break
    assert len(chat.called(EDIT)) < 50
    complete(run)
    assert (chat.settle(), chat.shown("C1")) == (["delivered"], ["done"])
    assert not Attempt.objects.filter(code="paced", message__type="reply")


def test_a_throttled_draft_holds_up_no_answer_and_no_edit_is_tried_meanwhile(writing):
    chat, run = writing
    chat.faults[EDIT], edits = [429], len(chat.called(EDIT))
    draft(run, "Two")
    chat.hurry_until(lambda: Attempt.objects.filter(code="ratelimited"))
    complete(run)
    assert (chat.settle(), chat.shown("C1"), len(chat.called(EDIT))) == (["delivered"], ["done"], edits + 1)
    assert not Channel.objects.get().posts_resume_at


@pytest.mark.parametrize("keeps_metadata", [True, False])
@pytest.mark.parametrize("sign", ["(still writing…)", "…"])
def test_a_draft_is_never_taken_for_a_lost_answer_with_the_same_words(open_chat, keeps_metadata, sign):
    chat = open_chat(notices=f'notices.unfinished = "{sign}"')
    chat.keeps_metadata, chat.faults[POST] = keeps_metadata, ["landed", "lost"]
    chat.write()
    draft(run := chat.claim(), "done")
    Message.objects.filter(type="progress").update(due_at=PAST)
    chat.run_until(lambda: Attempt.objects.filter(outcome="unknown"))
    complete(run)
    assert (chat.settle(), chat.shown("C1")) == (["delivered"], ["done"])


def test_without_metadata_a_lost_placeholder_is_found_though_its_words_have_changed(chat):
    chat.keeps_metadata, chat.faults[POST] = False, ["landed"]
    chat.write()
    draft(run := chat.claim(), "```\ncode")
    Message.objects.filter(type="progress").update(due_at=PAST)
    chat.run_until(lambda: Attempt.objects.filter(outcome="unknown"))
    draft(run, "Two")
    Message.objects.filter(type="progress").update(due_at=PAST)
    chat.hurry_until(lambda: "Two" + SIGN in chat.shown("C1"))
    assert len(chat.shown("C1")) == 1


def test_the_answer_to_a_long_task_is_posted_anew_so_that_it_notifies(working):
    Message.objects.filter(type="progress").update(first_tried_at=F("first_tried_at") - timedelta(minutes=2))
    working.answer("done")
    assert (working.settle(), working.shown("C1"), working.called(EDIT)) == (["delivered"], ["done"], [])
