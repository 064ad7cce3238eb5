"""`recover --restored`, on a database that came back without a stamp, as after pg_restore."""

import pytest

from outbox.models import Channel, Message
from outbox.operations.deliveries import set_paused
from tests.factories import TurnFactory
from tests.harness.steps import claim, complete, deliver, fresh, report, sends
from tests.turns.operations.test_commands import run
from turns.intake.accepting import accept
from turns.intake.incoming import Heard
from turns.models import BackupStamp, Turn
from turns.recovery import restoring
from turns.recovery.sweep import sweep
from turns.runners.base import Question
from turns.runs.results import finish

pytestmark = pytest.mark.django_db

SLACK = """
[agents.assistant]
kind = "echo"
[channels.shop]
kind = "slack"
agent = "assistant"
bot_token = "xoxb-1"
signing_secret = "secret"
allow_from = ["*"]
"""


def test_pending_and_claimed_messages_count_as_maybe_sent(clock):
    TurnFactory(conversation="in flight")
    complete(*claim())
    sends()
    TurnFactory(conversation="pending")
    complete(*claim())

    run("recover", "--restored")
    clock.advance(60)

    assert [(message.type, message.maybe_sent) for message in sends()] == [("reply", True)] * 2


def test_a_holder_that_outlived_the_restore_may_hand_in_its_answer():
    TurnFactory()
    (held,) = claim()
    run("recover", "--restored")

    assert complete(held, "late")
    assert deliver()[-1] == ("reply", "late")


def test_a_question_is_withdrawn_and_no_answer_resumes_its_turn():
    turn = TurnFactory()
    finish([(claim()[0].lease_id, Question("Sure?", handle="h"))])
    run("recover", "--restored")

    assert [type for type, _ in deliver()] == ["notice"]
    TurnFactory(text="yes")
    assert fresh(turn).reason == "interrupted"


def test_what_a_listener_hears_again_is_parked_and_its_commands_are_not_obeyed(clock):
    def hear(text, at):
        return accept([Heard(channel="shop", conversation="c1", message_id=text, text=text, written_at=at)])[0].turn

    earlier = clock.now()
    run("recover", "--restored")
    replayed, _, new = hear("pay", earlier), hear("/retry", earlier), hear("new", clock.now())

    assert fresh(replayed).reason == "interrupted"
    assert [claimed.turn_id for claimed in claim()] == [new.id]


def test_a_placeholder_that_may_hold_the_answer_is_neither_edited_nor_deleted(configure, clock):
    configure(SLACK)
    TurnFactory()
    clock.advance(10)
    for message in sends():
        report(message, receipt={"ts": "1.0"})
    placeholder = Message.objects.get(type="progress", state="sent")

    run("recover", "--restored")

    assert "notice" in dict(deliver())
    assert not Message.objects.filter(target_id=placeholder.id).exists()


def test_until_recovery_ends_nothing_runs_and_nobody_is_told_that_it_never_started(clock):
    turn = TurnFactory()
    restoring.begin()
    assert claim() == []
    clock.advance(2 * 86400)
    sweep(clock.now())

    run("recover", "--restored")

    assert fresh(turn).reason == "interrupted"
    assert not BackupStamp.objects.exists()
    assert not Channel.objects.get().paused


def test_an_operators_own_pause_stays_and_a_dry_run_changes_nothing():
    TurnFactory()
    set_paused("shop", True)

    assert run("recover", "--restored", "--dry-run").startswith("Dry run: 1 turns")
    assert Turn.objects.get().state == "accepted"
    run("recover", "--restored")
    assert Channel.objects.get().paused
