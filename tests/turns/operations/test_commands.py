"""The commands change exactly the rows that they are given, say what they did, and show no content."""

import io

import pytest
from django.core.management import CommandError, call_command

from tests.conftest import DEFAULT_CONFIG
from tests.factories import TurnFactory
from tests.harness.service import TOKEN
from tests.harness.steps import claim, complete, deliver, emit, fresh, report, sends
from tests.harness.waiting import until
from tests.outbox.moves import queue

pytestmark = pytest.mark.django_db


def run(*arguments):
    call_command(*arguments, stdout=(output := io.StringIO()))
    assert "text of" not in output.getvalue()
    return output.getvalue()


def test_a_dry_recovery_prints_each_verdict_and_changes_nothing(clock):
    turn = TurnFactory()
    claim()
    clock.advance(16)

    dry = run("recover", "--dry-run")
    assert turn.id in dry
    assert ": park" in dry
    assert fresh(turn).state == "running"

    assert run("recover").splitlines() == [dry.splitlines()[0], "Recovered 1."]
    assert fresh(turn).reason == "interrupted"
    assert run("recover") == "Recovered 0.\n"


@pytest.mark.parametrize("typo", [["--channel", "shpo"], ["0" * 24]])
def test_recovery_refuses_a_channel_or_turn_that_does_not_exist(typo):
    with pytest.raises(CommandError, match=r"no channel|no turn"):
        run("recover", *typo)


def test_recovery_leaves_a_live_lease_and_takes_over_a_lapsed_send(clock):
    TurnFactory(conversation="sending")
    complete(*claim())
    sends()
    clock.advance(20)
    live = TurnFactory()
    claim()

    assert ": unknown" in run("recover")
    assert fresh(live).state == "running"


def test_cancel_and_retry_follow_their_filter_and_keep_the_order():
    first, second, other = TurnFactory(), TurnFactory(), TurnFactory(conversation="other")

    assert run("cancel", "--conversation", "c1", "--dry-run").endswith("Dry run: 2 would change; skipped 0.\n")
    assert run("cancel", "--conversation", "c1") == "Cancelled 2; skipped 0.\n"
    assert fresh(other).state == "accepted"

    assert run("retry", "--all") == "Retried 0; skipped 0.\n"
    output = run("retry", second.id, first.id, other.id)
    assert output == f"Skipped {other.id}: it is accepted\nRetried 2; skipped 1.\n"
    assert {claimed.turn_id for claimed in claim()} == {first.id, other.id}


def test_a_failed_reply_is_redelivered_by_its_turns_id_and_only_once():
    turn = TurnFactory()
    complete(*claim())
    report(*sends(), "rejected", code="http_410")

    assert run("redeliver", turn.id) == "Requeued 1; skipped 0.\n"
    assert deliver() == [("reply", "done")]
    assert run("redeliver", turn.id).endswith("it is delivered\nRequeued 0; skipped 1.\n")


def test_a_withdrawn_reply_is_not_sent():
    TurnFactory()
    complete(*claim())

    assert run("cancel", "--deliveries", "--channel", "shop") == "Withdrew 1; skipped 0.\n"
    assert deliver() == []


@pytest.mark.parametrize("arguments", [[], ["0" * 24], ["--channel", "typo"], ["--state", "typo"], ["--since", "2"]])
def test_a_choice_that_is_empty_or_mistaken_changes_nothing(arguments):
    turn = TurnFactory()

    with pytest.raises(CommandError):
        run("cancel", *arguments)
    assert fresh(turn).state == "accepted"


@pytest.mark.parametrize("blank", ["--channel", "--conversation", "--state", "--code", "--agent"])
def test_a_blank_filter_is_refused_and_not_dropped(blank):
    turn = TurnFactory()

    with pytest.raises(CommandError, match="blank"):
        run("cancel", "--since", "1h", blank, "")
    assert fresh(turn).state == "accepted"


def test_a_conversation_id_that_two_channels_use_needs_its_channel(configure):
    configure(f'{DEFAULT_CONFIG}[channels.desk]\nkind = "pull"\nagent = "assistant"')
    _, stranger = TurnFactory(conversation="1042"), TurnFactory(conversation="1042", channel="desk")

    with pytest.raises(CommandError, match="desk, shop"):
        run("cancel", "--conversation", "1042")
    assert run("cancel", "--conversation", "1042", "--channel", "shop") == "Cancelled 1; skipped 0.\n"
    assert fresh(stranger).state == "accepted"


@pytest.mark.parametrize("asked_by", ["id", "state"])
def test_a_withdrawn_reply_is_redelivered_only_when_it_is_asked_for(asked_by):
    delivery = queue()
    run("cancel", "--deliveries", delivery.id)

    for broad in (["--all"], ["--channel", "shop"], ["--conversation", "c1"], ["--since", "1h"]):
        assert run("redeliver", *broad) == "Requeued 0; skipped 0.\n"
    run("redeliver", delivery.id if asked_by == "id" else "--state=cancelled")
    assert deliver() == [("reply", "hello")]


def test_commands_work_beside_a_running_service_without_its_secrets(make_service, receiver):
    agent = '[agents.assistant]\nkind = "echo"\ndelay_seconds = 600\n'
    client = '[clients.test]\ntoken = { env = "TEST_TOKEN" }\nchannels = ["shop"]'
    service = make_service(f"{agent}{receiver.config()}{client}")
    assert "raven-reliability serve" in service.command("retry", "--all").stderr
    without_secrets = dict(service.env)
    service.env["TEST_TOKEN"] = TOKEN
    turn = service.start().say()
    service.wait_for(turn, "running")

    assert service.command("cancel", turn, env=without_secrets).stdout == "Cancelled 1; skipped 0.\n"
    until(lambda: receiver.seen("notice"))
    assert service.command("retry", turn, env=without_secrets).stdout == "Retried 1; skipped 0.\n"
    assert service.wait_for(turn, "running")["runs"] == 2


@pytest.mark.parametrize("then", ["redeliver", "emit"])
def test_a_running_turn_whose_early_words_were_withdrawn_can_still_speak(then):
    turn = TurnFactory()
    (running,) = claim()
    emit(running.lease_id, "first", "early", ())
    run("cancel", "--deliveries", turn.id)

    run("redeliver", turn.id) if then == "redeliver" else emit(running.lease_id, "second", "early", ())
    complete(running)

    assert deliver() == [("reply", "early"), ("reply", "done")]


def test_a_merged_turns_id_names_the_run_that_it_shares(chat):
    first, second = chat.write("a"), chat.write("b")
    chat.claim()
    assert (run("cancel", second.id), fresh(first).state) == ("Cancelled 1; skipped 0.\n", "cancelled")
    assert (run("retry", first.id, second.id), fresh(first).runs) == ("Retried 1; skipped 0.\n", 2)
