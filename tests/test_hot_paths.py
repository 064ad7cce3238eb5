"""What every turn passes through costs a fixed number of statements, however many rows a batch or the tables hold."""

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from outbox.sending.outcomes import record_outcomes
from outbox.transport import Outcome
from tests.factories import IncomingFactory
from tests.harness.steps import claim, sends
from turns.intake.accepting import accept
from turns.lifecycle.history import with_history
from turns.models import Turn
from turns.operations.bulk_turns import Retry
from turns.runners.base import Failure, Reply
from turns.runners.verbs import BeginStep, EndStep
from turns.runs.results import finish
from turns.runs.verbs import perform

pytestmark = pytest.mark.usefixtures("db")

# Each includes the test's savepoint and its release. SQLite writes each table apart, and needs no clock or lock.
BUDGETS = {
    "sqlite": {"accept": 9, "claim": 11, "finish": 15, "claim sends": 12, "settle": 12},
    "postgresql": {"accept": 8, "claim": 13, "finish": 12, "claim sends": 12, "settle": 11},
}
STEP_BUDGETS = {
    "sqlite": {"begin step": 11, "end step": 11, "finish": 15},
    "postgresql": {"begin step": 10, "end step": 10, "finish": 12},
}


def one_round(size, steps=False):
    """Take `size` turns from acceptance to delivery. Returns each step's statements."""
    statements = {}

    def counted(step, action, *arguments, **options):
        def record(execute, sql, values, many, context):
            statements.setdefault(step, []).append((sql, values, many))
            return execute(sql, values, many, context)

        with connection.execute_wrapper(record):
            return action(*arguments, **options)

    counted("accept", accept, [IncomingFactory(conversation=f"c{number}") for number in range(size)])
    runs = counted("claim", claim, limit=size)
    if steps:
        perform([(run.lease_id, BeginStep(key="first")) for run in runs])
        counted("begin step", perform, [(run.lease_id, BeginStep(key="next")) for run in runs])
        counted("end step", perform, [(run.lease_id, EndStep(key="next")) for run in runs])
    counted("finish", finish, [(run.lease_id, Reply("done")) for run in runs])
    messages = counted("claim sends", sends, limit=size)
    assert (
        counted("settle", record_outcomes, [(m.attempt_id, Outcome(outcome="sent")) for m in messages]) == [True] * size
    )
    return statements


@pytest.mark.parametrize("size", [1, 60])
def test_a_batch_of_any_size_keeps_to_its_budget(size, monkeypatch):
    monkeypatch.setattr("turns.intake.backlog.TRUST_SECONDS", 3600)
    one_round(size)  # makes the conversations, and counts the backlog

    assert {step: len(made) for step, made in one_round(size).items()} == BUDGETS[connection.vendor]


@pytest.mark.parametrize("size", [1, 60])
def test_so_does_a_batch_of_steps(size):
    made = one_round(size, steps=True)
    assert {step: len(made[step]) for step in ("begin step", "end step", "finish")} == STEP_BUDGETS[connection.vendor]


def test_the_history_of_any_batch_takes_two_statements(django_assert_num_queries):
    one_round(60)
    accept([IncomingFactory(conversation=f"c{number}") for number in range(60)])
    runs = claim(limit=60)

    with django_assert_num_queries(2):
        assert [len(run.history) for run in with_history(runs, 20)] == [1] * 60


def test_retrying_many_costs_one_more_statement_for_each():
    def statements(size):
        accept([IncomingFactory(conversation=f"{size} {number}") for number in range(size)])
        finish(
            [(run.lease_id, Failure("broken")) for run in claim(limit=100) if run.conversation.startswith(f"{size} ")]
        )
        targets = Retry().targets(Turn.objects.all())
        with CaptureQueriesContext(connection) as made:
            assert [list(results.values()) for results in Retry().apply(targets)] == [[""] * size]
        return len(made)

    assert statements(10) + 30 == statements(40)


@pytest.mark.sqlite
def test_no_hot_statement_reads_a_whole_table_or_sorts_a_backlog():
    one_round(3)
    for step, made in one_round(3, steps=True).items():
        for sql, values, many in made:
            if not many and "SAVEPOINT" not in sql and "COUNT(*)" not in sql:
                with connection.cursor() as cursor:
                    plan = [row[3] for row in cursor.execute(f"EXPLAIN QUERY PLAN {sql}", values).fetchall()]
                scans = [line for line in plan if line.startswith(("SCAN turns_", "SCAN outbox_"))]
                assert [line for line in scans if "outbox_channel" not in line] == [], (step, sql)
                sorts = plan.count("USE TEMP B-TREE FOR ORDER BY") - sql.count(" OVER (")  # that sorts only the batch
                assert "LIMIT" not in sql or not sorts, (step, sql)
