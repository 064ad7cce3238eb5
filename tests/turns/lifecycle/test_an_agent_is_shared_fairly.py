import pytest

from outbox.base.errors import BacklogFull
from tests.factories import IncomingFactory, TurnFactory
from tests.harness.steps import claim, complete, deliver, fresh
from turns.intake.accepting import accept

pytestmark = pytest.mark.usefixtures("db", "clock")


def flood(count, **fields):
    return accept([IncomingFactory(conversation=f"thread {number}", **fields) for number in range(count)])


def served(count):
    """The senders of the next turns, one at a time."""
    senders = []
    for _ in range(count):
        (run,) = claim(limit=1)
        complete(run)
        senders.append(run.sender)
    return senders


@pytest.mark.parametrize("channel", ["shop", "other"])
def test_a_quiet_sender_does_not_wait_for_one_who_opened_many_threads(agent, clock, channel):
    agent()
    flood(60, sender="loud")
    served(5)
    clock.advance(3600)
    TurnFactory(channel=channel, sender="quiet")
    assert "quiet" in served(3)


def test_a_quiet_channel_does_not_wait_for_a_crowded_one(agent):
    agent()
    accept([IncomingFactory(conversation=f"c{number}", sender=f"s{number}") for number in range(30)])
    served(2)
    TurnFactory(channel="other", sender="quiet")
    assert served(1) == ["quiet"]


def test_equals_are_served_in_order_and_a_stream_of_newcomers_starves_nobody(agent):
    agent()
    flood(3, sender="loud")
    order = []
    for number in range(12):
        TurnFactory(conversation=f"c{number}", sender=f"s{number:02}")
        order += served(1)
    newcomers = [sender for sender in order if sender != "loud"]
    assert (order.count("loud"), newcomers) == (3, sorted(newcomers))


def test_a_sender_who_fills_the_backlog_is_the_only_one_refused(agent):
    agent(shop="max_waiting_turns = 50")
    assert sum(isinstance(verdict, BacklogFull) for verdict in flood(60, sender="loud")) == 10
    assert TurnFactory(sender="quiet").state == "accepted"
    with pytest.raises(BacklogFull):
        TurnFactory(sender="loud")


def test_many_senders_cannot_pass_the_limit_far(agent):
    agent(shop="max_waiting_turns = 50")
    verdicts = [verdict for number in range(12) for verdict in flood(60, sender=f"s{number}")]
    assert sum(not isinstance(verdict, BacklogFull) for verdict in verdicts) <= 100


def test_commands_pass_a_full_backlog_but_have_a_limit_of_their_own(agent):
    agent(shop="max_waiting_turns = 1")
    turn = TurnFactory()
    assert sum(not isinstance(verdict, BacklogFull) for verdict in flood(50, text="/status")) == 20
    assert TurnFactory(text="/status", sender="quiet").reason == "command"
    TurnFactory(text="/stop")
    assert fresh(turn).state == "cancelled"


@pytest.mark.parametrize("together", [True, False], ids=["one poll", "two requests"])
def test_a_stop_stops_a_message_that_the_full_backlog_had_refused(agent, settings, together):
    agent(shop="max_waiting_turns = 1")
    TurnFactory(conversation="elsewhere", sender="other")
    request, stop = IncomingFactory(text="delete my account"), IncomingFactory(text="/stop")
    verdicts = accept([request, stop]) if together else accept([request]) + accept([stop])
    assert isinstance(verdicts[0], BacklogFull)
    assert deliver() == [("notice", settings.NOTICES.cancelled)]

    complete(*claim())
    assert accept([request, stop])[0].turn.state == "cancelled"
    assert claim() == []
    TurnFactory(text="/retry")
    assert [run.text for run in claim()] == ["delete my account"]
