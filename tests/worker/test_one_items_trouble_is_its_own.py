"""A row that is locked, broken or huge holds up nothing but its own conversation."""

from contextlib import closing, contextmanager

import pytest
from django.db import connection

from outbox.db import isolation
from outbox.models import DeliveryRecord, Message
from outbox.transport import Transport
from raven_reliability.worker.commits import Reports
from tests.factories import IncomingFactory, TurnFactory
from tests.fakes.webhook import SECRET
from tests.harness.steps import claim, complete, fresh
from tests.outbox.moves import queue
from tests.turns.lifecycle.test_races import at_once
from turns.lifecycle.history import MAX_HISTORY_BYTES, with_history
from turns.models import Lease, Turn
from turns.recovery import verdicts
from turns.recovery.sweep import sweep

pytestmark = pytest.mark.django_db(transaction=True)


@contextmanager
def locked(rows, how="UPDATE"):
    """As from psql."""
    with closing(connection.copy()) as other:
        other.ensure_connection()
        other.connection.execute("BEGIN")
        for row in rows:
            other.connection.execute(f"SELECT 1 FROM {row._meta.db_table} WHERE id = %s FOR {how}", [row.pk])
        yield


@pytest.fixture
def webhook(configure, receiver):
    def apply(agent):
        configure(f"""
            server.lease_seconds = 2
            agents.assistant = {{ kind = "echo", {agent} }}
            channels.shop = {{ kind = "webhook", agent = "assistant", url = "{receiver.url}", secret = "{SECRET}" }}
        """)

    return apply


def delivered(*turns):
    return lambda: all(fresh(turn).delivery.state == "delivered" for turn in turns)


@pytest.mark.postgresql
@pytest.mark.parametrize("row", ["conversation", "turn", "delivery", "lease"])
def test_a_row_that_is_locked_in_mid_run_stops_no_other_conversation(webhook, work, row, caplog):
    webhook("delay_seconds = 0.3")
    stuck, beside = TurnFactory(), TurnFactory(conversation="c2")
    work(lambda: Lease.objects.count() == 2)
    rows = {"conversation": stuck.conversation, "turn": stuck, "delivery": stuck.delivery}
    with locked([rows.get(row) or stuck.leases.get()]):
        work(delivered(beside))
        work(delivered(*TurnFactory.create_batch(8, conversation="c3")))  # for longer than a lease
        assert fresh(stuck).state == "running"
    work(delivered(stuck))
    assert not Lease.objects.filter(code="lapsed").exclude(turn=stuck).exists()
    assert "database.unavailable" not in caplog.text


@pytest.mark.postgresql
@pytest.mark.parametrize("row", ["conversation", "turn"])
def test_locked_turns_at_the_front_do_not_use_up_the_agents_concurrency(webhook, work, row):
    webhook("concurrency = 1")
    stuck = [TurnFactory(conversation=f"stuck {number}") for number in range(30 if row == "conversation" else 2)]
    with locked([turn.conversation if row == "conversation" else turn for turn in stuck], "NO KEY UPDATE"):
        work(delivered(TurnFactory()))
    work(delivered(*stuck))


@pytest.mark.postgresql
def test_a_post_to_a_locked_conversation_fails_no_post_that_shares_its_commit(api, monkeypatch):
    monkeypatch.setattr("outbox.db.transitions.PATIENCE_SECONDS", 1)
    stuck = TurnFactory()
    posts = [IncomingFactory(conversation=name).model_dump() for name in ["c1", "a", "c1", "b", "c1", "c"]]
    with locked([stuck.conversation]):
        answers = at_once([lambda post=post: api("POST", "/turns", post).status_code for post in posts])
    assert answers == [503, 201] * 3


@pytest.mark.postgresql
def test_a_lock_that_is_met_only_at_the_commit_is_no_outage(agent, work, caplog):
    agent("delay_seconds = 0.2")
    stuck = TurnFactory()
    work(Lease.objects.exists)
    with locked([stuck.channel]):
        for _ in range(3):
            work(TurnFactory(channel="other"))
    work(stuck)
    assert "database.unavailable" not in caplog.text


def test_the_sweep_sets_aside_rows_that_keep_failing(clock, monkeypatch):
    monkeypatch.setattr("turns.recovery.sweep.BATCH_SIZE", 3)
    broken = {TurnFactory(conversation=name).id for name in "abc"}
    sound = TurnFactory()
    fail = verdicts.endings.fail
    monkeypatch.setattr(verdicts.endings, "fail", lambda *a: 1 / 0 if a[1].id in broken else fail(*a))
    clock.advance(86401)
    for _ in range(2):
        sweep(clock.now())
    assert fresh(sound).reason == "never_started"


def test_a_claim_and_a_sweep_read_a_bounded_amount_of_text(clock):
    for number in range(9):
        TurnFactory(conversation=f"c{number}", text="x" * (isolation.BATCH_CHARACTERS // 4))
    assert [len(claim()) for _ in range(3)] == [4, 4, 1]
    clock.advance(1801)
    sweep(clock.now())
    assert Turn.objects.filter(reason="deadline").count() == 8  # a batch of deadlines, and one of lapsed leases


def test_history_is_bounded_in_bytes_and_keeps_the_latest():
    for text in "abc":
        TurnFactory(text=text)
        complete(*claim(), "é" * (MAX_HISTORY_BYTES // 5))
    TurnFactory()
    (run,) = with_history(claim(), 20)
    assert [text for text, _ in run.history] == ["b", "c"]


def test_a_long_text_is_split_while_nothing_is_locked(monkeypatch):
    plan, in_transaction = Transport.plan, []

    def noting(*arguments):
        in_transaction.append(connection.in_atomic_block)
        return plan(*arguments)

    monkeypatch.setattr(Transport, "plan", noting)
    TurnFactory()
    complete(*claim(), "- a\n" * 100_000)
    queue("- b\n" * 100_000)
    assert in_transaction == [False, False]
    assert Message.objects.count() == DeliveryRecord.objects.count() == 2


def test_long_results_are_committed_one_in_a_round_and_short_ones_pass_them():
    batches = []
    reports = Reports(lambda items: batches.append(items) or items, lambda *_: None, lambda: None)
    for item, size in [("long 1", 2**20), ("long 2", 2**20), ("a", 9), ("b", 9)]:
        reports.put(item, size)
    reports.commit()
    assert batches == [["a", "b"], ["long 1"]]
