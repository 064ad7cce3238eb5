"""An action on many rows follows each conversation's own order, which neither ids nor times give."""

import io
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from unittest.mock import patch

import pytest
from django.core.management import call_command
from django.db import transaction

from outbox.models import Conversation
from tests.factories import IncomingFactory, TurnFactory
from tests.harness.operators import DELIVERIES, TURNS, act, member
from tests.harness.steps import claim, complete, deliver, emit, fresh, report, sends
from tests.outbox.moves import queue
from tests.turns.lifecycle.test_races import connected
from turns.intake.accepting import accept
from turns.models import Lease, Turn
from turns.operations.retry_and_cancel import cancel_turn, retry_turn
from turns.runners.base import Failure
from turns.runs.results import finish

pytestmark = pytest.mark.django_db

COUNT = 8


@pytest.fixture(params=["filter", "search", "command"])
def on_all(request, clock):
    """Take an action on all of the channel's rows."""

    def in_the_admin(name):
        operator, path = member("operator"), TURNS if name in ("retry", "cancel") else DELIVERIES
        found = operator.post(f"{path}search/", {"q": "c1"}).url.partition("?")[2]
        act(operator, f"{path}act/{name}/?{found if request.param == 'search' else 'channel=shop'}")

    def by_command(name):
        call_command(*(["cancel", "--deliveries"] if name == "withdraw" else [name]), "--all", stdout=io.StringIO())

    return by_command if request.param == "command" else in_the_admin


@pytest.fixture(params=["in one commit", "as the clock steps back"])
def turns(request, clock):
    """The ids of one conversation's turns, in order."""
    if request.param == "in one commit":
        return [verdict.turn.id for verdict in accept(IncomingFactory.build_batch(COUNT))]
    ids = []
    for number in range(COUNT):
        clock.advance(-60 if number % 2 else 10)
        ids.append(TurnFactory().id)
    clock.advance(600)
    return ids


def run_all(end):
    ran = []
    while runs := claim():
        ran.append(runs[0].turn_id)
        end(runs[0])
    return ran


def send_all(outcome="sent"):
    sent = []
    while messages := sends():
        sent.append(messages[0].turn_id)
        report(messages[0], outcome)
    return sent


def test_retried_turns_run_in_order(turns, on_all):
    run_all(lambda run: finish([(run.lease_id, Failure("agent_error"))]))

    on_all("retry")

    assert run_all(complete) == turns


def test_redelivered_replies_arrive_in_order(turns, on_all):
    run_all(complete)
    send_all("rejected")

    on_all("redeliver")

    assert send_all() == turns


def test_redelivery_keeps_what_was_said_between_the_parts_of_an_answer(on_all):
    TurnFactory()
    (run,) = claim()
    queue("first")
    emit(run.lease_id, "early", "second", ())
    queue("third")
    complete(run, "fourth")
    send_all("rejected")

    on_all("redeliver")

    assert [text for _, text in deliver()] == ["first", "second", "third", "fourth"]


def test_the_sender_hears_of_cancelled_turns_in_order(turns, on_all):
    on_all("cancel")

    assert send_all() == turns


@pytest.fixture
def after_each_commit(monkeypatch, transactional_db):
    """Let a worker look in at every chance, during an action that needs several commits for a conversation."""
    monkeypatch.setattr("outbox.operations.bulk.ROWS_PER_COMMIT", 3)
    on_commit = transaction.on_commit

    def install(look):
        def look_in():
            with patch.object(transaction, "on_commit", on_commit):
                look()

        monkeypatch.setattr(transaction, "on_commit", lambda _: on_commit(look_in))

    return install


def test_cancelling_lets_no_turn_behind_start(after_each_commit, turns, on_all):
    cancel_turn(turns[0], 1)
    retry_turn(turns[0], 1)  # the oldest is now last in line
    claim()
    after_each_commit(claim)

    on_all("cancel")

    assert [(lease.turn_id, lease.outcome) for lease in Lease.objects.all()] == [(turns[1], "cancelled")]


def test_withdrawing_lets_no_reply_behind_slip_out(after_each_commit, turns, on_all):
    run_all(complete)
    report(*sends(), "retry", code="http_503")  # the head waits, and the others only for the head
    said = []
    after_each_commit(lambda: said.extend(deliver()))

    on_all("withdraw")

    assert said + deliver() == []


def test_abandoned_turns_are_told_of_in_order(turns, settings):
    settings.AGENTS = {}

    call_command("abandon", "agent", "assistant", stdout=io.StringIO())

    assert send_all() == turns


@pytest.mark.postgresql
@pytest.mark.parametrize("locked", ["conversation", "turn"])
@pytest.mark.parametrize("rows_per_commit", [1, 100])
def test_a_locked_conversation_is_left_whole_and_holds_up_no_other(
    transactional_db, monkeypatch, locked, rows_per_commit
):
    monkeypatch.setattr("outbox.db.transitions.PATIENCE_SECONDS", 0)
    monkeypatch.setattr("outbox.operations.bulk.ROWS_PER_COMMIT", rows_per_commit)
    first, second, other = TurnFactory(), TurnFactory(), TurnFactory(conversation="other")
    rows = Conversation.objects.filter(address="c1") if locked == "conversation" else Turn.objects.filter(id=second.id)

    with ThreadPoolExecutor(1) as pool, transaction.atomic():
        rows.select_for_update().get()
        cancel = partial(call_command, "cancel", "--all", stdout=(output := io.StringIO()))
        pool.submit(connected, cancel).result()

    assert output.getvalue().endswith("locked\nCancelled 1; skipped 2.\n")
    assert [fresh(turn).state for turn in (first, second, other)] == ["accepted", "accepted", "cancelled"]
