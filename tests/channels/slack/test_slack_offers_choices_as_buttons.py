import pytest

from outbox.models import Attempt, Channel, Message
from tests.channels.slack.team import EDIT, POST
from tests.fakes.slack import request_body, signed
from tests.harness.steps import complete
from turns.models import Turn
from turns.runners.base import Question
from turns.runs.results import finish

CHOICES = ["Yes", "*No* <!here>"]


def ask(chat, text="May I?", choices=CHOICES):
    finish([(chat.claim().lease_id, Question(text, choices=choices))])


def asked(chat, **question):
    chat.write()
    ask(chat, **question)
    chat.run_until(lambda: Message.objects.filter(type="question", state="sent", part__has_key="choices"))
    return chat.messages["C1"][0]["ts"]


def test_only_the_askers_first_click_counts_and_the_buttons_then_go(either_mode):
    chat = either_mode
    asked(chat)
    assert chat.buttons("C1") == CHOICES
    others = [chat.click("C1", "Yes", user) for user in ("USTRANGER", "UBEN")]
    first, second = chat.click("C1", CHOICES[1]), chat.click("C1", "Yes")
    for click in (*others, first, second):
        chat.tell(click)
    assert chat.answer("done").text == CHOICES[1]
    assert (chat.settle(), chat.shown("C1"), chat.buttons("C1")) == (["delivered"], ["May I?", "done"], [])


def test_a_click_on_an_old_question_changes_nothing(chat):
    asked(chat)
    old = chat.tell(chat.click("C1", "Yes"))
    ask(chat, "Sure?", ["Very"])
    chat.run_until(lambda: chat.buttons("C1") == ["Very"])
    chat.tell(old)
    assert Turn.objects.get().phase == "asking"


def test_a_click_needs_a_signature_and_an_odd_one_is_only_counted(chat):
    asked(chat)
    body = request_body(click := chat.click("C1", "Yes"))
    forged = chat.client.post("/hooks/shop", body, "text/plain", headers=signed(body, secret="another"))
    for actions in ([], [{"value": "x"}], [{"value": "x:-1"}], [{"value": 7}]):
        chat.tell(click | {"actions": actions})
    assert (forged.status_code, Turn.objects.get().phase, Channel.objects.get().skipped_events) == (401, "asking", 4)


def test_a_remark_to_someone_else_is_no_answer_and_a_typed_choice_is(chat):
    root = asked(chat)
    chat.write(text="<@UBOB> is this safe?", thread_ts=root)
    chat.write(text="1", thread_ts=root)
    assert chat.answer("done").text == "Yes"
    assert (set(chat.settle()), chat.buttons("C1")) == ({"delivered"}, [])


def test_a_long_question_shows_whole_and_nothing_in_it_pings(chat):
    text = "@here <!here> " + "word " * 700 + "end"
    asked(chat, text=text)
    *sections, actions = chat.messages["C1"][-1]["blocks"]
    assert " ".join(one["text"]["text"] for one in sections).split() == text.replace("<!here>", "&lt;!here&gt;").split()
    assert all(one["text"]["verbatim"] for one in sections)
    assert {button["text"]["type"] for button in actions["elements"]} == {"plain_text"}


def test_refused_buttons_become_numbered_lines(chat):
    chat.faults[POST] = ["invalid_blocks"]
    asked(chat)
    assert chat.shown("C1") == ["May I?\n1. Yes\n2. *No* &lt;!here&gt;"]


@pytest.mark.parametrize("keeps_metadata", [True, False])
@pytest.mark.parametrize("fault", ["lost", "landed"])
def test_the_buttons_of_a_post_with_an_unknown_outcome_go_too(chat, fault, keeps_metadata):
    chat.keeps_metadata, chat.faults[POST], chat.faults[EDIT] = keeps_metadata, [fault], ["lost", "landed"]
    root = chat.write()["ts"]
    ask(chat)
    chat.run_until(lambda: Attempt.objects.filter(outcome="unknown"))
    chat.write(text="yes", thread_ts=root)
    chat.answer("done")
    assert (set(chat.settle()), chat.buttons("C1")) == ({"delivered"}, [])
    assert chat.shown("C1") == ["May I?", "done"][fault == "lost" :]


@pytest.mark.parametrize("fault", [None, "landed"])
def test_the_buttons_of_a_question_in_the_placeholder_go_too(working, fault):
    working.faults[EDIT] = [fault]
    ask(working)
    working.run_until(lambda: working.buttons("C1") and not Attempt.objects.filter(closed_at=None))
    working.tell(working.click("C1", "Yes"))
    complete(working.claim())
    assert (working.settle(), working.buttons("C1"), working.shown("C1")[-1]) == (["delivered"], [], "done")


def test_a_stop_takes_the_buttons_away(chat):
    chat.write(text="!stop", thread_ts=asked(chat))
    chat.settle()
    assert (chat.shown("C1")[0], chat.buttons("C1")) == ("May I?", [])
