"""Hosts take a change of configuration one at a time, so for a while their files differ."""

from io import StringIO

import pytest
from django.core.management import call_command

from outbox.models import Attempt
from raven_reliability.worker.alerts import raise_alerts
from tests.factories import TurnFactory
from tests.harness.operators import CHANNELS, DELIVERIES, TURNS
from tests.harness.steps import check_in, claim, complete, deliver, fresh, report, sends
from turns.models import Heartbeat, Incident, RemoteCancel
from turns.operations import orphans, retention
from turns.recovery import heartbeats, hosts
from turns.recovery.heartbeats import OwnHeartbeat, Role
from turns.recovery.sweep import sweep
from turns.runners.base import Question
from turns.runs.results import finish

pytestmark = pytest.mark.django_db
DAY = 86400

OLD = """
agents.assistant = { kind = "echo", replay_safe = false }
channels.shop = { kind = "pull", agent = "assistant" }
"""
NEW = """
agents.assistant = { kind = "echo", replay_safe = false }
agents.added = { kind = "a2a", url = "http://127.0.0.1:9/" }
channels.shop = { kind = "pull", agent = "added" }
channels.added = { kind = "pull", agent = "assistant" }
"""


def test_a_host_neither_claims_nor_sweeps_what_it_does_not_know(configure, clock, caplog):
    configure(NEW)
    running = [TurnFactory(channel="added"), TurnFactory(channel="shop")]
    answered = TurnFactory(channel="added", conversation="c2")
    complete(next(run for run in claim() + claim("added") if run.turn_id == answered.id))
    sends("added")
    waiting = TurnFactory(channel="added", conversation="c3")

    configure(OLD)
    assert claim() == []
    clock.advance(2 * DAY)
    assert sweep(clock.now()) == 0
    assert [fresh(turn).state for turn in [*running, waiting]] == ["running", "running", "accepted"]
    assert not Attempt.objects.get().closed_at
    assert "transition.failed" not in caplog.text

    configure(NEW)
    sweep(clock.now())
    assert {fresh(turn).state for turn in [*running, waiting]} == {"failed"}


def test_a_stop_reaches_an_agent_that_only_another_host_knows(configure):
    configure(NEW)
    turn = TurnFactory()
    check_in(claim("added")[0].lease_id, start=True, handle="task-1")

    configure(OLD)
    TurnFactory(text="/stop")

    assert (fresh(turn).state, RemoteCancel.objects.get().handle) == ("cancelled", "task-1")


def test_a_run_is_judged_by_the_policy_under_which_it_was_claimed(configure, clock):
    configure(OLD)
    turn = TurnFactory()
    check_in(claim()[0].lease_id, start=True, handle="means nothing to A2A")

    other = 'kind = "a2a", url = "http://127.0.0.1:9/", replay_safe = true, confirm_within_seconds = 1'
    configure(OLD.replace('kind = "echo", replay_safe = false', other))
    clock.advance(16)
    sweep(clock.now())

    assert fresh(turn).reason == "interrupted"
    assert (fresh(turn).deadline_at - clock.now()).total_seconds() == pytest.approx(DAY, abs=5)


def test_remote_work_is_not_begun_again_by_another_kind_of_agent(configure, clock):
    configure(NEW)
    TurnFactory()
    check_in(claim("added")[0].lease_id, start=True, handle="task-1")

    configure(NEW.replace('kind = "a2a", url = "http://127.0.0.1:9/"', 'kind = "echo"'))
    clock.advance(16)
    sweep(clock.now())
    assert claim("added") == []

    configure(NEW)
    clock.advance(2)
    assert [run.mode for run in claim("added")] == ["resume"]


def test_purging_goes_by_the_longest_retention_among_live_hosts(configure, clock):
    configure(OLD)
    TurnFactory()
    complete(claim()[0])
    deliver()
    clock.advance(2 * DAY)
    OwnHeartbeat(Role.WEB).beat()

    configure(f"{OLD}retention = {{ text_days = 1, record_days = 1 }}")
    assert (retention.erase_some(), retention.delete_some()) == (0, 0)
    clock.advance(hosts.LIVE_SECONDS + 1)
    assert (retention.erase_some(), retention.delete_some()) == (1, 1)


def test_work_that_a_running_host_knows_keeps_no_other_from_starting(configure, clock, monkeypatch):
    configure(NEW)
    TurnFactory(channel="added")
    other = OwnHeartbeat(Role.WORKER)
    other.beat()

    configure(OLD)
    monkeypatch.setattr(heartbeats.time, "sleep", lambda _: (clock.advance(1), other.beat()))
    assert orphans.advice() == ""
    Heartbeat.objects.update(stopped=True)
    assert "The channel added still has unsettled work" in orphans.advice()


def test_a_question_can_be_answered_at_a_host_that_does_not_know_its_agent(configure):
    configure(NEW)
    turn = TurnFactory()
    finish([(claim("added")[0].lease_id, Question("Sure?"))])
    assert deliver() == [("question", "Sure?")]

    configure(OLD)
    TurnFactory(text="yes")

    configure(NEW)
    assert [(run.turn_id, run.mode, run.text) for run in claim("added")] == [(turn.id, "answer", "yes")]


def test_an_operator_can_look_at_and_act_on_work_that_only_another_host_knows(configure, admin_client):
    configure(NEW)
    of_channel, of_agent = TurnFactory(channel="added"), TurnFactory()
    claim(), claim("added")

    configure(OLD + 'clients.test = { token = "token" }')
    pages = [f"{TURNS}{turn.id}/change/" for turn in (of_channel, of_agent)]
    pages += [f"{DELIVERIES}{turn.delivery_id}/change/" for turn in (of_channel, of_agent)]
    for page in ("/admin/", TURNS, DELIVERIES, CHANNELS, *pages, "/metrics"):
        assert admin_client.get(page, headers={"Authorization": "Bearer token"}, follow=True).status_code == 200, page
    call_command("status", stdout=StringIO())
    call_command("cancel", "--state", "running", stdout=(said := StringIO()))

    assert (fresh(of_channel).state, fresh(of_agent).state) == ("running", "cancelled")
    assert "Cancelled 1; skipped 1" in said.getvalue()


def test_an_incident_that_only_another_host_sees_is_one_alert(configure, clock):
    alerts = 'alerts = { channel = "shop", conversation = "on-call" }'
    configure(NEW + alerts)
    TurnFactory(channel="added")
    complete(claim()[0])
    report(sends("added")[0], "rejected")
    other = OwnHeartbeat(Role.WORKER)

    for _ in range(3):
        configure(NEW + alerts)
        other.beat()
        raise_alerts()
        configure(OLD + alerts)
        raise_alerts()
        clock.advance(10)
    assert len(deliver()) == 1

    other.stop()
    raise_alerts()
    assert not Incident.objects.exists()
