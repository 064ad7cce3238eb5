"""Yes means these rows, as they were shown. It never reaches other rows, nor undoes what someone decided since."""

import io
from functools import partial

import pytest
from django.contrib.admin.models import LogEntry
from django.contrib.auth.models import User
from django.contrib.messages import get_messages
from django.contrib.sessions.models import Session
from django.core.management import call_command

from outbox.models import Channel, DeliveryRecord
from outbox.operations.deliveries import cancel_delivery, redeliver, set_paused
from raven_reliability.admin.buttons import BUTTONS
from tests.factories import TurnFactory
from tests.harness.operators import CHANNELS, DELIVERIES, TURNS, act, agree, member
from tests.harness.steps import claim, complete, deliver, emit, fresh, report, sends
from tests.outbox.moves import queue
from tests.turns.lifecycle.test_races import overlapping
from turns.operations.retry_and_cancel import cancel_turn, retry_turn
from turns.runners.base import Failure, Interrupted, Question
from turns.runs.results import finish

pytestmark = pytest.mark.django_db


@pytest.fixture
def operator():
    return member("operator")


def ended_with(result, **fields):
    turn = TurnFactory(**fields)
    finish([(claim()[0].lease_id, result)])
    return fresh(turn)


def failed_delivery(text="hello"):
    delivery = queue(text)
    report(*sends(), "rejected", code="http_410")
    return delivery


@pytest.fixture(params=BUTTONS)
def button(request):
    """Each action, with a row that it fits."""
    failed_delivery()
    ended_with(Interrupted("lost"))
    set_paused("shop", True) if request.param == "resume" else None
    return BUTTONS[request.param]


def test_logging_in_again_on_a_confirmation_selects_nothing(operator, button):
    page = operator.get(button.url(**{"name" if button.model is Channel else "channel": "shop"}))
    assert page.context["job"]
    Session.objects.all().delete()

    login = agree(operator, page)
    operator.force_login(User.objects.get())
    page = operator.get(login.context["next"])

    assert not page.context["job"]
    assert "choose the rows again" in page.text


@pytest.mark.parametrize("query", ["p=1", "id=", "id__exact=", "id=&{}=shop"])
def test_an_address_with_a_blank_selection_selects_nothing(operator, button, query):
    query = query.format("name" if button.model is Channel else "channel")

    assert not operator.get(f"{button.url()}?{query}").context["job"]


def reported(page):
    return [(message.level_tag, message.message) for message in page.context["messages"]]


def test_a_double_click_reports_what_was_done_and_blames_nobody(operator, button):
    page = operator.get(button.url(**{"name" if button.model is Channel else "channel": "shop"}))

    [(_, first)], second = reported(agree(operator, page)), reported(agree(operator, page))

    assert " 0 " not in first
    assert second == [("success", f"{first} You confirmed this twice, and it was done once.")]


@pytest.mark.postgresql
@pytest.mark.django_db(transaction=True)
def test_so_does_a_second_click_that_has_to_wait_for_the_first(admin_client):
    turn = ended_with(Interrupted("lost"))
    page = admin_client.get(f"{TURNS}act/retry/?id={turn.id}")
    click = partial(admin_client.post, page.context["button"].url(), {"job": page.context["job"]})

    _, second = overlapping(click, click)

    assert [*get_messages(second.wsgi_request)][-1].message.startswith("Retried 1 turn. You confirmed this twice")
    assert (fresh(turn).runs, LogEntry.objects.count()) == (2, 1)


def test_neither_a_colleagues_click_nor_an_older_one_passes_for_a_double_click(operator):
    turn = ended_with(Interrupted("lost"))
    retry = f"{TURNS}act/retry/?id={turn.id}"
    act(operator, retry)
    cancel_turn(turn.id, 2)
    page = operator.get(retry)
    act(member("operator", "colleague"), retry)

    assert "Retried 0 turns; skipped 1 because it is now accepted." in agree(operator, page).text


def test_retry_does_not_undo_a_colleagues_cancel(operator):
    turn = ended_with(Interrupted("lost"))
    page = operator.get(f"{TURNS}act/retry/?id={turn.id}")
    cancel_turn(turn.id, 1)

    assert "Retried 0 turns; skipped 1 because it is now cancelled." in agree(operator, page).text
    assert claim() == []
    assert not LogEntry.objects.exists()


def test_a_confirmation_shows_the_state_that_it_will_act_on(operator):
    turn = ended_with(Interrupted("lost"))
    cancel_turn(turn.id, 1)  # after the list with its Retry link was loaded

    page = operator.get(f"{TURNS}act/retry/?id={turn.id}")

    assert "This includes 1 that someone cancelled on purpose." in page.text


def fails_again(pk):
    redeliver(pk)
    report(*sends(), "rejected", code="http_410")


@pytest.mark.parametrize(
    ("name", "before", "meanwhile"),
    [
        ("redeliver", [], [cancel_delivery]),
        ("redeliver", [], [fails_again]),
        ("redeliver", [cancel_delivery], [redeliver, cancel_delivery]),
        ("withdraw", [], [redeliver]),
        ("withdraw", [redeliver], [cancel_delivery, redeliver]),
    ],
)
def test_a_delivery_that_a_colleague_has_acted_on_is_left_alone(operator, name, before, meanwhile):
    delivery = failed_delivery()
    for change in before:
        change(delivery.id)
    page = operator.get(f"{DELIVERIES}act/{name}/?id={delivery.id}")
    for change in meanwhile:
        change(delivery.id)
    left = fresh(delivery).state

    assert "0 deliveries; skipped 1" in agree(operator, page).text
    assert fresh(delivery).state == left


def test_withdrawing_a_notice_does_not_take_the_answer_of_a_retry_since(operator):
    turn = ended_with(Failure("agent_error"))
    page = operator.get(f"{DELIVERIES}act/withdraw/?id={turn.delivery_id}")
    retry_turn(turn.id, 1)
    complete(*claim(), "the answer")

    agree(operator, page)

    assert ("reply", "the answer") in deliver()


def test_retry_does_not_reopen_a_delivery_that_was_withdrawn_since(operator):
    turn = ended_with(Failure("agent_error"))
    page = operator.get(f"{TURNS}act/retry/?id={turn.id}")
    cancel_delivery(turn.delivery_id)

    assert "Retried 0 turns" in agree(operator, page).text


def test_cancelling_a_question_spares_the_turn_once_it_is_answered(operator):
    turn = ended_with(Question("Pay?"))
    deliver()
    page = operator.get(f"{TURNS}act/cancel/?id={turn.id}")
    TurnFactory(text="yes")

    agree(operator, page)

    assert fresh(turn).state == "accepted"


@pytest.mark.parametrize(("chosen_by", "state"), [("channel=shop", "cancelled"), ("state=accepted", "running")])
def test_a_turn_that_has_begun_is_still_cancelled_unless_it_was_chosen_for_waiting(operator, chosen_by, state):
    turn = TurnFactory()
    page = operator.get(f"{TURNS}act/cancel/?{chosen_by}")
    claim()

    agree(operator, page)

    assert fresh(turn).state == state


def test_resume_does_not_undo_a_later_pause(operator):
    TurnFactory()
    set_paused("shop", True)
    page, colleague = operator.get(f"{CHANNELS}act/resume/?name=shop"), member("operator", "colleague")
    for name in ("resume", "pause"):
        act(colleague, f"{CHANNELS}act/{name}/?name=shop")

    assert "Resumed 0 channels" in agree(operator, page).text
    assert Channel.objects.get().paused


def test_a_row_that_was_purged_since_holds_up_no_other(operator):
    gone, kept = failed_delivery("gone"), failed_delivery("kept")
    page = operator.get(f"{DELIVERIES}act/redeliver/?state=failed")
    DeliveryRecord.objects.filter(id=gone.id).delete()

    assert "Requeued 1 delivery; skipped 1" in agree(operator, page).text
    assert fresh(kept).state == "pending"


@pytest.mark.postgresql
@pytest.mark.django_db(transaction=True)
@pytest.mark.parametrize("by", ["admin", "command"])
@pytest.mark.parametrize("name", ["retry", "redeliver"])
def test_a_decision_that_commits_while_the_action_waits_for_its_lock_stands(operator, name, by):
    turn = ended_with(Interrupted("lost"))
    report(*sends(), "rejected")
    row = turn if name == "retry" else turn.delivery
    colleague = partial(cancel_turn, row.id, 1) if name == "retry" else partial(cancel_delivery, row.id)
    in_the_admin = partial(agree, operator, operator.get(BUTTONS[name].url(id=row.id)))
    by_command = partial(call_command, name, row.id, stdout=io.StringIO())

    overlapping(colleague, in_the_admin if by == "admin" else by_command)

    assert fresh(row).state == "cancelled"


def test_redelivering_all_that_match_leaves_withdrawn_replies_out_unless_they_are_asked_for(operator):
    withdrawn, _ = failed_delivery("withdrawn"), failed_delivery("failed")
    cancel_delivery(withdrawn.id)
    across = {"action": "redeliver", "index": 0, "select_across": 1, "_selected_action": withdrawn.id}

    for page in (operator.post(DELIVERIES, across), operator.get(f"{DELIVERIES}act/redeliver/?channel=shop")):
        assert "Redeliver 1 delivery?" in page.text
        assert "1 that someone cancelled on purpose will be skipped." in page.text
    agree(operator, page)
    assert deliver() == [("reply", "failed")]

    act(operator, f"{DELIVERIES}act/redeliver/?state=cancelled")
    assert deliver() == [("reply", "withdrawn")]


def test_redelivering_a_failed_answer_leaves_out_its_withdrawn_early_words(operator):
    turn = TurnFactory()
    (run,) = claim()
    emit(run.lease_id, "early", "withdrawn", ())
    cancel_delivery(turn.delivery_id)
    complete(run, "failed")
    report(*sends(), "rejected")

    act(operator, f"{DELIVERIES}act/redeliver/?state=failed")

    assert deliver() == [("reply", "failed")]
