"""A worker of this host loses its claims before they lapse only once its lock proves that it is dead."""

import shutil

import pytest

from outbox.models import Attempt, Channel, Message
from raven_reliability.serving import presence
from raven_reliability.worker.takeover import Takeover
from tests.factories import TurnFactory
from tests.harness.steps import claim, fresh, sends
from tests.outbox.moves import queue
from turns.intake.listener_state import claim_listener
from turns.recovery.sweep import sweep

pytestmark = pytest.mark.django_db


@pytest.fixture
def turn(settings, tmp_path, clock):
    """Its holder also has a send in flight, and listens."""
    settings.HOME = tmp_path
    presence.enter("holder-1")
    queue("owed", "c2")
    sends()
    claim_listener("shop", "holder-1", clock.now())
    turn = TurnFactory()
    claim()
    yield turn
    presence.leave("holder-1")


def what_it_holds(turn, clock):
    Takeover().look()
    sweep(clock.now())
    return fresh(turn).state == "running", not Attempt.objects.get().closed_at, bool(Channel.objects.get().listener)


def test_it_keeps_everything_while_it_lives_and_loses_everything_when_it_dies(turn, clock):
    lands_by = Attempt.objects.get().expires_at
    assert what_it_holds(turn, clock) == (True, True, True)

    presence.leave("holder-1")
    assert what_it_holds(turn, clock) == (False, False, False)
    assert Message.objects.get(unknowns=1).lands_by == lands_by  # its request may still be on its way

    Takeover().look()
    assert presence.dead() == []


def test_a_missing_file_proves_nothing(turn, clock, tmp_path):
    shutil.rmtree(tmp_path / "workers")
    assert what_it_holds(turn, clock) == (True, True, True)


@pytest.mark.postgresql
def test_nor_does_a_copy_of_the_data_directory(turn, clock, settings, tmp_path_factory):
    settings.HOME = shutil.copytree(settings.HOME, tmp_path_factory.mktemp("copy"), dirs_exist_ok=True)
    assert what_it_holds(turn, clock) == (True, True, True)
