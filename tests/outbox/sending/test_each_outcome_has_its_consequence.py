import pytest

from outbox.base.errors import WrongState
from outbox.models import Channel, Message
from outbox.operations.deliveries import cancel_delivery, redeliver
from outbox.sending.expiry import give_up, hopeless_messages
from tests.factories import TurnFactory
from tests.harness.steps import claim, complete, deliver, fresh, report, sends
from tests.outbox.moves import lapse, one_send, queue, running_turn, state
from turns.operations.retry_and_cancel import cancel_turn, retry_turn

pytestmark = pytest.mark.usefixtures("db", "clock")


def test_sent_stores_the_receipt_and_merges_the_context():
    delivery = queue(thread="t")
    message = one_send()
    assert report(message, receipt={"id": 7}, context={"last": 7})
    assert Message.objects.get().receipt == {"id": 7}
    assert (state(delivery), fresh(delivery).context) == ("delivered", {"thread": "t", "last": 7})


def test_retries_keep_their_key_and_back_off_to_a_minute_at_most(clock):
    queue()
    keys, waits = set(), []
    for _ in range(35):
        message = one_send()
        keys.add((message.key, message.maybe_sent))
        report(message, "retry")
        assert not sends()
        waits.append((Message.objects.get().due_at - clock.now()).total_seconds())
        clock.advance(waits[-1])
    assert keys == {(message.key, False)}
    assert waits[0] < 1
    assert 40 < waits[-1] <= max(waits) <= 60


@pytest.mark.parametrize(("scope", "meanwhile"), [(None, ["other"]), ("channel", [])])
def test_retry_after_is_kept_for_its_scope(clock, scope, meanwhile):
    queue("first")
    report(one_send(), "retry", retry_after=33, scope=scope)
    queue("other", "c2")
    clock.advance(32)
    assert [text for _, text in deliver()] == meanwhile
    clock.advance(1)
    assert ("reply", "first") in deliver()


def test_a_held_channel_gets_one_probe_then_drains_once_and_in_order(clock):
    queue("a0", "a")
    report(one_send(), "blocked", code="invalid_auth")
    for text in ("b0", "a1", "b1", "a2"):
        queue(text, text[0])
    assert not sends()
    clock.advance(60)
    report(one_send(), "blocked")
    assert not sends()
    clock.advance(60)
    said = [text for _, text in deliver()]
    assert sorted(said, key=lambda text: text[0]) == ["a0", "a1", "a2", "b0", "b1"]
    assert Channel.objects.get().held_at is None


def test_a_second_refusal_does_not_shorten_a_holds_retry_after(clock):
    queue("a", "a"), queue("b", "b")
    first, second = sends()
    report(first, "blocked", retry_after=300)
    report(second, "blocked")
    clock.advance(299)
    assert not sends()


def test_a_rejected_probe_shows_that_the_channel_is_back(clock):
    queue("a", "a")
    report(one_send(), "blocked")
    clock.advance(60)
    queue("b", "b")
    report(one_send(), "rejected")
    assert deliver() == [("reply", "b")]


def test_a_held_conversation_delays_no_other_and_is_tried_when_its_person_writes():
    queue("held")
    report(one_send(), "blocked", scope="conversation")
    queue("free", "c2")
    assert deliver() == [("reply", "free")]
    TurnFactory()
    assert deliver() == [("reply", "held")]


def test_writing_does_not_lift_a_retry_after_that_followed_a_hold():
    queue()
    report(one_send(), "blocked", scope="conversation")
    TurnFactory()
    report(one_send(), "retry", retry_after=33)
    TurnFactory()
    assert not sends()


def test_rejected_fails_the_rest_of_its_reply_and_redeliver_resumes_there(pull):
    pull("max_length = 10")
    delivery, _ = queue("aaaaabbbbbccccc"), queue("later")
    report(one_send())
    report(one_send(), "rejected", code="gone")
    assert deliver() == [("reply", "later")]
    assert (state(delivery), fresh(delivery).code) == ("failed", "gone")
    redeliver(delivery.id)
    assert deliver() == [("reply", "bbbbb"), ("reply", "ccccc")]
    assert state(delivery) == "delivered"
    for operation in (redeliver, cancel_delivery):
        with pytest.raises(WrongState):
            operation(delivery.id)


def test_a_lapsed_send_is_repeated_with_its_key_only_after_its_timeout(clock):
    queue()
    first = one_send()
    clock.advance(15)
    assert not lapse()
    clock.advance(3)
    assert lapse()
    clock.advance(60)
    second = one_send()
    assert (second.key, second.maybe_sent) == (first.key, True)
    assert not report(first, "rejected")


def test_a_late_receipt_saves_the_repeat(clock):
    delivery, _ = queue(), queue("next")
    message = one_send()
    clock.advance(20)
    lapse()
    assert report(message, receipt="r")
    assert state(delivery) == "delivered"
    assert deliver() == [("reply", "next")]


def test_a_reply_is_given_up_after_a_week_and_can_still_be_redelivered_as_late(clock):
    delivery = queue()
    clock.advance(7 * 86400 - 1)
    assert not hopeless_messages(clock.now())
    clock.advance(1)
    give_up([message.id for message in hopeless_messages(clock.now())])
    assert (state(delivery), fresh(delivery).code, sends()) == ("failed", "gave_up", [])
    redeliver(delivery.id)
    assert not hopeless_messages(clock.now())
    assert one_send().preface == "(Sent late) "


def test_a_cancelled_send_is_not_tried_again_until_redelivered(clock):
    delivery = queue()
    in_flight = one_send()
    cancel_delivery(delivery.id)
    report(in_flight, "unknown")
    clock.advance(60)
    assert (state(delivery), sends()) == ("cancelled", [])
    redeliver(delivery.id)
    assert one_send().maybe_sent


def test_redeliver_never_revives_the_ending_of_an_earlier_run():
    _, delivery = running_turn()
    turn, _ = cancel_turn(delivery.turn_id, 1)
    cancel_delivery(delivery.id)
    retry_turn(turn.id, turn.runs)
    complete(*claim(), "answer")
    report(one_send(), "rejected")
    redeliver(delivery.id)
    assert deliver() == [("reply", "answer")]
