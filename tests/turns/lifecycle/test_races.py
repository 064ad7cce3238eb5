"""Real transactions on threads, each with a connection of its own."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial

import pytest
from django.db import OperationalError, connection, transaction

from outbox.db import clock, sql
from outbox.db.queries import ADVISORY_LOCK
from outbox.db.transitions import transition
from outbox.models import Channel, Message
from tests.factories import IncomingFactory, TurnFactory
from tests.harness.steps import claim, complete, deliver, fresh, report, sends
from tests.harness.waiting import PATIENCE_SECONDS, until
from tests.outbox.moves import queue
from turns.intake.accepting import accept
from turns.models import Lease, Turn
from turns.operations.retry_and_cancel import cancel_turn
from turns.runs import claims
from turns.runs.results import finish

pytestmark = pytest.mark.django_db(transaction=True)


def connected(call):
    try:
        return call()
    finally:
        connection.close()


def at_once(calls):
    barrier = threading.Barrier(len(calls))

    def run(call):
        connection.ensure_connection()
        barrier.wait(PATIENCE_SECONDS)
        return call()

    with ThreadPoolExecutor(len(calls)) as pool:
        return list(pool.map(lambda call: connected(partial(run, call)), calls))


def overlapping(first, second):
    """Commit `first` only once `second` waits for it, or has finished without waiting."""

    def is_blocked():
        with connection.cursor() as cursor:
            cursor.execute("SELECT 1 FROM pg_locks WHERE NOT granted AND pg_backend_pid() = ANY(pg_blocking_pids(pid))")
            return cursor.fetchone()

    with ThreadPoolExecutor(1) as pool:
        with transaction.atomic():
            result = first()
            other = pool.submit(connected, second)
            until(lambda: other.done() or is_blocked())
        return result, other.result()


def test_racing_duplicates_make_one_turn():
    verdicts = [verdict for (verdict,) in at_once([partial(accept, [IncomingFactory()])] * 6)]
    assert {verdict.turn.id for verdict in verdicts} == {Turn.objects.get().id}
    assert sum(verdict.new for verdict in verdicts) == 1


def test_racing_claimers_share_the_agents_concurrency(agent):
    agent("concurrency = 3")
    for name in "abcdefgh":
        TurnFactory(conversation=name)
    runs = [run for runs in at_once([partial(claim, holder=name) for name in "wxyz"]) for run in runs]
    assert len(runs) == len({run.turn_id for run in runs}) == 3


@pytest.mark.postgresql
def test_a_worker_does_not_wait_for_one_that_froze_in_mid_claim():
    for name in "ab":
        TurnFactory(conversation=name)
    with ThreadPoolExecutor(1) as pool, transaction.atomic():
        claim(limit=1)
        assert pool.submit(connected, claim).result() == []
    assert len(claim()) == 1


@pytest.mark.postgresql
def test_a_claimer_that_gives_way_locks_nothing_against_the_winner():
    TurnFactory()
    gave_way, won = threading.Event(), threading.Event()

    @transaction.atomic  # what it locks for a moment stays locked
    def give_way():
        runs = claim()
        gave_way.set()
        won.wait(PATIENCE_SECONDS)
        return runs

    with ThreadPoolExecutor(1) as pool, transaction.atomic():
        ADVISORY_LOCK(subject="agent assistant")
        loser = pool.submit(connected, give_way)
        gave_way.wait(PATIENCE_SECONDS)
        runs = claim()
        won.set()
    assert (len(runs), loser.result()) == (1, [])


@pytest.mark.postgresql
def test_a_client_that_stops_reading_in_mid_result_loses_its_locks():
    with closing(connection.copy()) as frozen:
        frozen.ensure_connection()
        frozen.connection.execute("BEGIN; SELECT pg_advisory_xact_lock(7)")
        frozen.connection.pgconn.send_query(b"SELECT repeat('x', 1000000) FROM generate_series(1, 200)")

        until(lambda: sql.run("SELECT pg_try_advisory_xact_lock(7)")[0][0], what="PostgreSQL to give up on it")


@pytest.mark.postgresql
def test_a_hold_that_races_a_release_is_whole():
    for name in "abc":
        queue(conversation=name)
    first, released, blocked = sends()
    report(first, "blocked", code="unreachable")

    overlapping(partial(report, released), partial(report, blocked, "blocked", code="http_403"))

    channel = Channel.objects.get()
    assert (channel.held_code, bool(channel.held_at), bool(channel.probe_at)) == ("http_403", True, True)


@pytest.mark.postgresql
def test_a_shorter_retry_after_never_overwrites_a_longer_one():
    for name in "ab":
        queue(conversation=name)
    longer, shorter = (
        partial(report, message, "retry", scope="channel", retry_after=seconds)
        for message, seconds in zip(sends(), (3600, 1), strict=True)
    )

    overlapping(longer, shorter)

    assert Channel.objects.get().posts_resume_at > clock.after(clock.now(), 3000)


@pytest.mark.postgresql
def test_completed_never_overwrites_cancelled():
    turn = TurnFactory()
    (run,) = claim()
    _, taken = overlapping(partial(cancel_turn, turn.id, 1), partial(complete, run))
    assert (taken, fresh(turn).state) == (False, "cancelled")
    assert [type for type, _ in deliver()] == ["notice"]


@pytest.mark.postgresql
@pytest.mark.parametrize("order", [1, -1], ids=["accept first", "finish first"])
def test_a_message_that_arrives_as_the_last_turn_ends_becomes_the_head(order):
    TurnFactory()
    (run,) = claim()
    overlapping(*[partial(TurnFactory, text="next"), partial(complete, run)][::order])
    assert [run.text for run in claim()] == ["next"]


@pytest.mark.postgresql
@pytest.mark.parametrize("earlier", [0, 1], ids=["new conversation", "known conversation"])
def test_turns_are_numbered_in_the_order_of_their_commits(earlier):
    TurnFactory.create_batch(earlier)
    first, second = overlapping(TurnFactory, TurnFactory)
    assert first.number < second.number
    assert first.accepted_at < second.accepted_at
    assert Turn.objects.filter(due_at__isnull=False).count() == 1


@pytest.mark.postgresql
def test_a_deadlock_is_retried():
    conversation_ids = [TurnFactory(conversation=name).conversation_id for name in "ab"]
    barrier, tries = threading.Barrier(2), []

    @transition
    def lock_both(batch, one, other):
        tries.append(one)
        batch.lock([one])
        if tries.count(one) == 1:
            barrier.wait(PATIENCE_SECONDS)
        return batch.lock([other])

    assert at_once([partial(lock_both, *conversation_ids), partial(lock_both, *conversation_ids[::-1])]) == [
        {conversation_ids[1]},
        {conversation_ids[0]},
    ]
    assert len(tries) >= 3


def unconfirmed_once(change):
    """The first commit that changes something succeeds, and its caller hears that the connection was lost."""
    lost = []

    def call(*arguments):
        if (result := change(*arguments)) and not lost:
            lost.append(result)
            raise OperationalError("connection lost")
        return result

    return call


def test_an_unconfirmed_acceptance_is_not_acknowledged_and_is_safe_to_repeat(api, monkeypatch):
    monkeypatch.setattr("turns.intake.accepting.accept_one._commit", unconfirmed_once(accept))
    message = IncomingFactory().model_dump()
    assert [api("POST", "/turns", message).status_code for _ in range(2)] == [503, 200]
    assert Turn.objects.count() == 1


def test_an_unconfirmed_claim_runs_nothing_and_an_unconfirmed_finish_replies_once(agent, work, monkeypatch):
    agent("replay_safe = false")
    monkeypatch.setattr(claims, "claim", unconfirmed_once(claims.claim))
    monkeypatch.setattr("raven_reliability.worker.runs.finish", unconfirmed_once(finish))
    turn, behind = TurnFactory.create_batch(2)
    work(behind)
    outcomes = Lease.objects.filter(turn=turn).order_by("claimed_at").values_list("outcome", flat=True)
    assert list(outcomes) == ["not_sent", "completed"]
    assert Message.objects.count() == 2


def test_replaying_a_finish_replies_once():
    TurnFactory()
    (run,) = claim()
    assert complete(run)
    assert complete(run)
    assert deliver() == [("reply", "done")]


def test_a_locked_database_answers_503_and_stores_nothing(api):
    turn, message = TurnFactory(), IncomingFactory().model_dump()

    def impatient_post():
        with connection.cursor() as cursor:
            cursor.execute("PRAGMA busy_timeout = 50" if connection.vendor == "sqlite" else "SET lock_timeout = 50")
        return api("POST", "/turns", message)

    with ThreadPoolExecutor(1) as pool, transaction.atomic():
        cancel_turn(turn.id, 1)
        response = pool.submit(connected, impatient_post).result()
    assert (response.status_code, response["Retry-After"]) == (503, "1")
    assert api("POST", "/turns", message).status_code == 201
