"""An operator learns who is waiting and why: from `status`, the metrics, and an alert for each incident."""

import io
import json
import re

import pytest
from django.core.management import CommandError, call_command
from prometheus_client.parser import text_string_to_metric_families

from raven_reliability.worker.alerts import raise_alerts
from raven_reliability.worker.loop import Loop
from tests.conftest import DEFAULT_CONFIG
from tests.factories import TurnFactory
from tests.harness.files import store
from tests.harness.service import ROOT, TOKEN
from tests.harness.steps import claim, complete, deliver, report, sends
from turns.models import Heartbeat
from turns.recovery.heartbeats import OwnHeartbeat, Role
from turns.recovery.sweep import sweep

pytestmark = pytest.mark.django_db

OTHERS = """
[agents.remote]
kind = "pull"
[channels.ops]
kind = "pull"
agent = "remote"
[alerts]
channel = "ops"
conversation = "on-call"
"""


@pytest.fixture(autouse=True)
def worker(configure, clock):
    configure(DEFAULT_CONFIG + OTHERS)
    OwnHeartbeat(Role.WORKER).beat()


def run(*arguments):
    call_command(*arguments, stdout=(output := io.StringIO()))
    return output.getvalue()


def concerns():
    return [(concern["kind"], concern["subject"]) for concern in json.loads(run("status", "--json"))["concerns"]]


def wait(clock, seconds):
    clock.advance(seconds)
    Heartbeat.objects.update(seen_at=clock.now())


def refuse_a_reply(conversation, outcome="rejected"):
    TurnFactory(conversation=conversation)
    complete(*claim())
    report(*sends(), outcome, code="http_410")


def test_check_passes_only_while_nothing_needs_a_person():
    assert "Nothing needs a person" in run("status", "--check")

    refuse_a_reply("c1")

    assert "1 delivery on shop failed" in run("status")
    with pytest.raises(SystemExit, match="1"):
        run("status", "--check")


def test_each_kind_of_trouble_is_named(clock):
    refuse_a_reply("c1", "blocked")
    TurnFactory(conversation="c2")
    claim()
    TurnFactory(channel="ops")
    TurnFactory(channel="ops", text="/status")
    clock.advance(31)
    assert concerns()[0] == ("no_worker", "")

    sweep(clock.now())
    wait(clock, 0)

    assert concerns() == [("held", "shop"), ("no_adapter", "ops"), ("no_puller", "remote"), ("interrupted", "shop")]


def test_the_operator_hears_before_the_file_store_is_full_and_again_when_it_is(configure, client):
    configure(f"{DEFAULT_CONFIG}{OTHERS}[files]\nmax_file_mib = 0.125\nmax_store_mib = 1")
    seen = []
    for kib in [128] * 6 + [64, 128]:
        store(bytes(kib * 1024))
        raise_alerts()
        seen.append([kind for kind, _ in concerns()])

    assert seen == [[]] * 6 + [["store_filling"], ["store_full"]]
    first, second = (text for _, text in deliver("ops"))
    assert ("nearly full. It holds 832 KiB of 1 MiB" in first, "is full" in second) == (True, True)
    metrics = client.get("/metrics", headers={"Authorization": f"Bearer {TOKEN}"}).text
    assert f"raven_reliability_file_store_bytes {960 * 1024}.0" in metrics


def test_a_paused_channel_accepts_but_neither_runs_nor_sends():
    TurnFactory(conversation="running")
    (under_way,) = claim()
    with pytest.raises(CommandError, match="1 running"):
        run("pause", "shop", "--wait", "--timeout", "0")
    TurnFactory()
    complete(under_way)

    assert "Nothing is under way" in run("pause", "shop", "--wait")
    assert (claim(), sends(), concerns()) == ([], [], [("paused", "shop")])

    assert run("resume") == "Resumed shop.\n"
    assert (len(claim()), len(sends())) == (1, 1)


def test_metrics_need_a_token_and_have_all_that_the_sample_rules_use(client, clock):
    TurnFactory(conversation="answered")
    clock.advance(2)
    complete(*claim())
    deliver()
    refuse_a_reply("c1")
    TurnFactory()
    assert client.get("/metrics").status_code == 401

    text = client.get("/metrics", headers={"Authorization": f"Bearer {TOKEN}"}).text

    samples = {
        (sample.name.removeprefix("raven_reliability_"), *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }
    assert samples["turns", "shop", "waiting"] == samples["failed_deliveries", "shop"] == samples["workers",] == 1
    assert samples["recent_reply_seconds", "0.5"] == pytest.approx(2, abs=0.01)
    rules = (ROOT / "docs/alert-rules.yml").read_text()
    assert set(re.findall(r"raven_reliability_(\w+)", rules)) <= {name for name, *_ in samples}


def test_replies_that_keep_failing_are_one_alert_and_a_later_failure_is_another(clock):
    for number in range(5):
        refuse_a_reply(f"c{number}")
        raise_alerts()
        wait(clock, 1)
    ((_, alert),) = deliver("ops")
    assert "1 delivery on shop failed" in alert

    wait(clock, 3601)
    raise_alerts()
    assert deliver("ops") == []
    refuse_a_reply("later")
    raise_alerts()
    assert len(deliver("ops")) == 1

    assert run("redeliver", "--state", "failed") == "Requeued 6; skipped 0.\n"
    assert len(deliver()) == 6


def test_a_channel_that_is_down_for_a_moment_wakes_nobody(clock):
    refuse_a_reply("c1", "blocked")
    raise_alerts()
    assert deliver("ops") == []

    wait(clock, 61)
    raise_alerts()
    assert "shop cannot send" in deliver("ops")[0][1]


@pytest.mark.django_db(transaction=True)
def test_a_worker_raises_the_alerts_unasked():
    refuse_a_reply("c1")
    loop = Loop()

    loop.step(0)
    loop.drain(0)

    assert "1 delivery on shop failed" in deliver("ops")[0][1]


def test_workers_that_keep_dying_need_a_person_although_each_is_replaced(clock):
    for deaths in range(1, 4):
        clock.advance(4)
        OwnHeartbeat(Role.WORKER).beat()
        assert [kind for kind, _ in concerns()] == ["dying_workers"] * (deaths == 3)
    clock.advance(301)
    OwnHeartbeat(Role.WORKER).beat()
    assert concerns() == []
