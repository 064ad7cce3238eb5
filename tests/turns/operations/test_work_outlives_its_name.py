"""`rename` and `abandon`, for a channel or an agent that has left the configuration."""

import pytest
from django.core.management import CommandError

from outbox.messages.conversations import register_channels
from outbox.models import DeliveryRecord
from tests.factories import TurnFactory
from tests.harness.steps import claim, complete, deliver, fresh, report, sends
from tests.turns.operations.test_commands import run
from turns.operations import orphans
from turns.recovery.sweep import sweep

pytestmark = pytest.mark.django_db


def config(channel="shop", agent="assistant"):
    keys = f'kind = "pull"\nagent = "{agent}"\nplaceholder_after_seconds = 0'
    return f'[agents.{agent}]\nkind = "echo"\n[channels.{channel}]\n{keys}\n'


def test_renamed_work_goes_on_and_a_duplicate_is_still_a_duplicate(configure):
    turn = TurnFactory(message_id="m")
    configure(config("store", "helper"))
    register_channels(["store"])
    run("rename", "channel", "shop", "store", "--dry-run")
    printed = [line.split()[1:] for line in orphans.advice().splitlines() if "raven-reliability rename" in line]

    for command, new in zip(printed, ("store", "helper"), strict=True):
        run(*command[:-1], new)

    assert orphans.advice() == ""
    assert TurnFactory(channel="store", message_id="m").id == turn.id
    complete(*claim("helper"))
    assert deliver("store") == [("reply", "done")]


@pytest.mark.parametrize(
    "arguments",
    [
        "rename channel shop typo",
        "rename channel shop store",
        "rename agent typo helper",
        "abandon channel store",
        "abandon channel typo",
        "abandon agent assistant",
        "recover --restored",
    ],
)
def test_a_mistaken_command_changes_nothing(configure, arguments):
    turn = TurnFactory()
    configure(config("store", "helper"))
    TurnFactory(channel="store")

    with pytest.raises(CommandError):
        run(*arguments.split())
    assert (fresh(turn).state, fresh(turn).channel.name, fresh(turn).agent) == ("accepted", "shop", "assistant")


def test_an_abandoned_agents_senders_are_told(configure):
    running, _ = TurnFactory(), TurnFactory()
    (held,) = claim()
    configure(config(agent="helper"))
    run("abandon", "agent", "assistant", "--dry-run")
    assert fresh(running).state == "running"

    assert run("abandon", "agent", "assistant").startswith("Cancelled 2 turns")

    assert not complete(held)
    assert [type for type, _ in deliver()] == ["notice", "notice"]
    assert orphans.advice() == ""


def test_an_abandoned_channel_leaves_nothing_owed(configure, clock):
    configure(config())
    TurnFactory(conversation="failed")
    complete(*claim())
    report(*sends(), "rejected")
    TurnFactory(conversation="sending")
    complete(*claim())
    TurnFactory(), TurnFactory()
    claim(), sends()
    configure(config("store"))

    assert run("abandon", "channel", "shop").startswith("Cancelled 4 deliveries")

    assert orphans.advice() == ""
    assert {(one.state, bool(one.settled_at)) for one in DeliveryRecord.objects.all()} == {("cancelled", True)}
    clock.advance(200 * 86400)
    assert sweep(clock.now()) == 0
    assert run("purge").startswith("Deleted 4")
