from typing import ClassVar

import pytest

from outbox.db.transitions import transition
from outbox.messages.deliveries import lock_delivery
from outbox.messages.progress import show_progress
from outbox.messages.queueing import say_last
from outbox.models import Message
from outbox.operations.deliveries import cancel_delivery
from outbox.sending.expiry import give_up, hopeless_messages
from outbox.transport import Transport
from tests.factories import TurnFactory
from tests.harness.steps import claim, complete, deliver, fresh, report, sends
from tests.outbox.moves import lapse, one_send, queue, running_turn, state

pytestmark = pytest.mark.usefixtures("db", "clock")
WORKING = ("progress", "Working on it…")


class Editing(Transport):
    reacts: ClassVar[bool] = True
    edits: ClassVar[bool] = True

    def plan(self, text, attachments):
        return [{"text": line} for line in text.splitlines()]


@pytest.fixture(params=["webhook", "pull"])
def program(request, settings, pull):
    """A channel whose receiver removes its own placeholders."""
    pull("placeholder_after_seconds = 8")
    if request.param == "webhook":
        webhook = request.getfixturevalue("receiver").config(extra="placeholder_after_seconds = 8")
        request.getfixturevalue("configure")(f'agents.assistant.kind = "echo"\n{webhook}')


@pytest.fixture
def editing(settings):
    settings.CHANNELS = {"shop": Editing(kind="editing", agent="assistant", placeholder_after_seconds=8)}


@pytest.fixture
def marked(editing, clock):
    """A running turn whose reaction and placeholder are showing."""
    run, delivery = running_turn()
    report(one_send(), receipt="eyes")
    clock.advance(8)
    report(one_send(), receipt="placeholder")
    return run, delivery


def finish_sending():
    """Send all that is due. Returns (type, the receipt of what it edits or removes) for each."""
    done = []
    while messages := sends():
        for message in messages:
            report(message)
            done.append((message.type, message.target and message.target.receipt))
    return done


def test_a_quick_answer_gets_no_placeholder(program, clock):
    run, delivery = running_turn()
    clock.advance(7)
    assert not sends()
    complete(run)
    clock.advance(60)
    assert (deliver(), state(delivery)) == ([("reply", "done")], "delivered")


def test_a_silent_ending_clears_the_placeholder(program, clock):
    run, delivery = running_turn()
    clock.advance(8)
    assert (deliver(), state(delivery)) == ([WORKING], "open")
    complete(run, "")
    assert (deliver(), state(delivery)) == ([("clear", "")], "delivered")


def test_the_ending_waits_for_progress_in_flight_which_is_never_tried_again(program, clock):
    run, _ = running_turn()
    clock.advance(8)
    progress = one_send()
    complete(run)
    assert not sends()
    report(progress, "retry")
    clock.advance(60)
    assert deliver() == [("reply", "done")]


@pytest.mark.parametrize("ending", ["failed", "cancelled"])
def test_an_ending_that_is_never_heard_still_cleans_up(program, clock, ending):
    run, delivery = running_turn()
    clock.advance(8)
    deliver()
    complete(run)
    report(one_send(), "rejected") if ending == "failed" else cancel_delivery(delivery.id)
    assert not fresh(delivery).settled_at
    assert (deliver(), state(delivery)) == ([("cleanup", "")], ending)


def test_giving_up_shows_as_failed_while_the_cleanup_still_waits(program, clock):
    run, delivery = running_turn()
    clock.advance(8)
    deliver()
    complete(run)
    clock.advance(7 * 86400)
    give_up([message.id for message in hopeless_messages(clock.now())])
    assert (state(delivery), fresh(delivery).settled_at) == ("failed", None)
    report(one_send(), "rejected", code="about_the_cleanup")
    assert fresh(delivery).settled_at
    assert fresh(delivery).code == "gave_up"


def test_the_first_chunk_replaces_the_placeholder_and_the_reaction_goes_last(marked):
    run, delivery = marked
    complete(run, "one\ntwo")
    assert finish_sending() == [("reply", "placeholder"), ("reply", None), ("cleanup", "eyes")]
    assert state(delivery) == "delivered"


def test_a_placeholder_above_later_words_is_deleted_instead_of_edited(marked):
    queue("by the way")
    deliver()
    complete(marked[0])
    assert set(finish_sending()) == {("reply", None), ("cleanup", "eyes"), ("cleanup", "placeholder")}


def test_a_placeholder_that_cannot_be_edited_is_replaced_by_a_post(marked):
    complete(marked[0])
    report(one_send(), "retry", code="cannot_edit")
    assert set(finish_sending()) == {("reply", None), ("cleanup", "eyes"), ("cleanup", "placeholder")}


def test_an_edit_with_an_unknown_outcome_is_repeated_in_place(marked, clock):
    complete(marked[0])
    report(one_send(), "unknown")
    clock.advance(60)
    assert finish_sending() == [("reply", "placeholder"), ("cleanup", "eyes")]


def test_cleanup_is_retried_and_delays_no_reply(marked, clock):
    run, delivery = marked
    complete(run, "")
    for _ in range(2):
        reaction, placeholder = sends()
        report(reaction, "retry", retry_after=30, scope="channel")
        report(placeholder, "unknown")
        queue("meanwhile")
        assert (deliver(), state(delivery)) == ([("reply", "meanwhile")], "pending")
        clock.advance(60)
    assert set(finish_sending()) == {("cleanup", "eyes"), ("cleanup", "placeholder")}
    assert state(delivery) == "delivered"


def test_a_placeholder_whose_receipt_comes_after_the_ending_is_removed(editing, clock):
    run, delivery = running_turn()
    deliver()
    clock.advance(8)
    progress = one_send()
    clock.advance(20)
    lapse()
    complete(run)
    finish_sending()
    report(progress, receipt="straggler")
    assert (finish_sending(), state(delivery)) == ([("cleanup", "straggler")], "delivered")


def test_marks_that_are_made_and_withdrawn_in_one_batch_are_never_queued(editing):
    @transition
    def begin_and_end(batch, delivery_id):
        delivery = lock_delivery(batch, delivery_id)
        show_progress(batch, delivery)
        say_last(batch, delivery, "done")

    _, delivery = running_turn()
    begin_and_end(delivery.id)
    assert list(delivery.messages.filter(state="pending").values_list("type", flat=True)) == ["reply"]


def test_a_crowded_conversation_shows_typing_once_and_few_reactions(configure):
    configure("""
        agents.assistant.kind = "echo"
        [channels.shop]
        kind = "telegram"
        agent = "assistant"
        bot_token = "1:a"
        allow_from = ["*"]
        while_busy = "queue"
    """)
    typing = Message.objects.filter(type="progress", state="pending").values_list("delivery__turn_id", flat=True)
    reacting = Message.objects.filter(type="reaction").values_list("delivery__turn_id", flat=True)
    turns = [turn.id for turn in TurnFactory.create_batch(30)]
    assert (list(typing.all()), sorted(reacting.all())) == (turns[:1], sorted(turns[:10]))
    for _ in range(11):
        complete(*claim())
    claim()
    assert (list(typing.all()), sorted(reacting.all())) == ([turns[11]], sorted(turns[:12]))
