"""What every turn passes through costs a fixed number of statements, however many rows a batch or the tables hold."""

import pytest
from django.apps import apps
from django.db import connection
from django.test.utils import CaptureQueriesContext

from outbox.db import clock
from outbox.sending.attempts import claim_added, start_attempts
from outbox.sending.outcomes import record_outcomes
from outbox.transport import Outcome
from raven_reliability.databases.postgresql import HOT_PATHS
from tests.factories import IncomingFactory
from tests.harness.steps import claim, deliver, sends
from turns.intake.accepting import accept
from turns.lifecycle.history import with_history
from turns.models import Turn
from turns.operations.bulk_turns import Retry
from turns.recovery.sweep import sweep
from turns.runners.base import Failure, Reply
from turns.runners.verbs import BeginStep, Draft, EndStep, Start, Take
from turns.runs.results import finish
from turns.runs.verbs import perform

pytestmark = pytest.mark.usefixtures("db")

TALKING = """
agents.assistant = { kind = "echo" }
[channels.shop]
kind = "pull"
agent = "assistant"
while_busy = "steer"
drafts = true
placeholder_after_seconds = 0
"""
SMALL_TABLES = {"outbox_channel", "turns_agenthold"}
SCANS = ("Seq Scan", "Index Scan", "Index Only Scan")

# Each includes the test's savepoint and its release. SQLite writes each table apart, and needs no clock or lock.
BUDGETS = {
    "sqlite": {"accept": 9, "claim": 11, "finish": 15, "claim sends": 12, "settle": 12},
    "postgresql": {"accept": 8, "claim": 13, "finish": 12, "claim sends": 12, "settle": 11},
}
STEP_BUDGETS = {
    "sqlite": {"begin step": 11, "end step": 11, "finish": 15},
    "postgresql": {"begin step": 10, "end step": 10, "finish": 12},
}


TALKS = {"take": 14, "draft": 9, "claim drafts": 12, "start sends": 8, "sweep": 1}
TALK_BUDGETS = {
    "sqlite": TALKS | {"accept more": 9, "claim a burst": 20, "start": 8, "finish": 21},
    "postgresql": TALKS | {"accept more": 8, "claim a burst": 17, "start": 9, "finish": 16},
}
# The messages that could join a run are read for each conversation apart.
MORE_FOR_EACH = {
    "sqlite": {"claim a burst": 3, "take": 7},
    "postgresql": {"claim a burst": 3, "take": 4},
}


class Statements(dict):
    """By step, each with its values and whether those are for many rows."""

    def of(self, step, action, *arguments, **options):
        def record(execute, sql, values, many, context):
            self.setdefault(step, []).append((sql, values, many))
            return execute(sql, values, many, context)

        with connection.execute_wrapper(record):
            return action(*arguments, **options)

    def counts(self):
        return {step: len(made) for step, made in self.items()}


def write(size):
    return accept([IncomingFactory(conversation=f"c{number}") for number in range(size)])


def settle(messages):
    return record_outcomes([(message.attempt_id, Outcome(outcome="sent")) for message in messages])


def one_round(size, steps=False):
    """Take `size` turns from acceptance to delivery, with the transitions that pull workers and adapters call too."""
    made = Statements()
    made.of("accept", write, size)
    runs = made.of("claim", claim, limit=size)
    if steps:
        perform([(run.lease_id, BeginStep(key="first")) for run in runs])
        made.of("begin step", perform, [(run.lease_id, BeginStep(key="next")) for run in runs])
        made.of("end step", perform, [(run.lease_id, EndStep(key="next")) for run in runs])
    made.of("finish", finish, [(run.lease_id, Reply("done")) for run in runs])
    messages = made.of("claim sends", sends, limit=size)
    assert made.of("settle", settle, messages) == [True] * size
    return made


def one_talk(size, configure):
    """The same with bursts, corrections and drafts, and with the worker's way to end a run."""
    configure(TALKING)
    made, messages = Statements(), []
    write(size)
    made.of("accept more", write, size)
    runs = made.of("claim a burst", claim, limit=size)
    made.of("start", perform, [(run.lease_id, Start()) for run in runs])
    write(size)
    took = made.of("take", perform, [(run.lease_id, Take(key="k")) for run in runs])
    assert [len(run.messages) for run in runs] + [len(one.items) for one in took] == [2] * size + [1] * size
    made.of("draft", perform, [(run.lease_id, Draft(text="half")) for run in runs])
    drafts = made.of("claim drafts", sends, limit=size)
    made.of("start sends", start_attempts, [draft.attempt_id for draft in drafts])
    assert settle(drafts) == [True] * size
    deliver()  # the merged turns' placeholders go

    def send_at_once(batch):
        messages.extend(claim_added(batch, *batch.channels.values(), "holder-1", size))

    made.of("finish", finish, [(run.lease_id, Reply("done")) for run in runs], send_at_once)
    assert settle(messages) == [True] * size
    assert made.of("sweep", sweep, clock.now()) == 0
    return made


@pytest.mark.parametrize("size", [1, 60])
def test_a_batch_of_any_size_keeps_to_its_budget(size, monkeypatch):
    monkeypatch.setattr("turns.intake.backlog.TRUST_SECONDS", 3600)
    one_round(size)  # makes the conversations, and counts the backlog

    assert one_round(size).counts() == BUDGETS[connection.vendor]


@pytest.mark.parametrize("size", [1, 60])
def test_so_does_a_batch_of_steps(size):
    made = one_round(size, steps=True)
    assert {step: len(made[step]) for step in ("begin step", "end step", "finish")} == STEP_BUDGETS[connection.vendor]


@pytest.mark.parametrize("size", [1, 60])
def test_a_batch_of_conversations_costs_more_only_for_its_merges(size, configure, monkeypatch):
    monkeypatch.setattr("turns.intake.backlog.TRUST_SECONDS", 3600)
    counts, each = one_talk(size, configure).counts(), MORE_FOR_EACH[connection.vendor]
    for step, budget in TALK_BUDGETS[connection.vendor].items():
        assert counts[step] <= budget + size * each.get(step, 0), step


def test_the_history_of_any_batch_takes_two_statements(django_assert_num_queries):
    one_round(60)
    write(60)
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


@pytest.fixture
def hot_statements(configure):
    one_round(3)
    steps = one_round(3, steps=True) | one_talk(3, configure)
    made = [(step, sql, values) for step in steps for sql, values, many in steps[step] if not many]
    return [(step, sql, values) for step, sql, values in made if "SAVEPOINT" not in sql and "COUNT(*)" not in sql]


def partial_indexes():
    """Each holds only unfinished rows."""
    indexes = [one for model in apps.get_models() for one in (*model._meta.indexes, *model._meta.constraints)]
    return {index.name for index in indexes if getattr(index, "condition", None)}


@pytest.mark.sqlite
def test_no_hot_statement_reads_a_whole_table_or_sorts_a_backlog(hot_statements):
    for step, sql, values in hot_statements:
        with connection.cursor() as cursor:
            plan = [row[3] for row in cursor.execute(f"EXPLAIN QUERY PLAN {sql}", values).fetchall()]
        scans = [line.split() for line in plan if line.startswith(("SCAN turns_", "SCAN outbox_"))]
        harmless = SMALL_TABLES | (partial_indexes() if step == "sweep" else set())
        assert [words for words in scans if harmless.isdisjoint(words)] == [], (step, sql)
        sorts = plan.count("USE TEMP B-TREE FOR ORDER BY") - sql.count(" OVER (")  # that sorts only the batch
        assert "LIMIT" not in sql or not sorts, (step, sql)


@pytest.mark.postgresql
def test_nor_does_one_read_a_whole_table_on_postgresql(hot_statements):
    def nodes(plan):
        return [plan, *(node for child in plan.get("Plans", ()) for node in nodes(child))]

    tables = [model._meta.db_table for app in ("turns", "outbox") for model in apps.all_models[app].values()]
    with connection.cursor() as cursor:
        # As in a new database, whatever autovacuum has learnt from other tests. It is all rolled back.
        cursor.execute(f"SET CONSTRAINTS ALL IMMEDIATE; TRUNCATE {', '.join(tables)} CASCADE")
        cursor.execute("DELETE FROM pg_statistic WHERE starelid::regclass::text = ANY(%s)", [tables])
        for setting in HOT_PATHS.items():
            cursor.execute("SELECT set_config(%s, %s, true)", setting)
        for step, sql, values in hot_statements:
            cursor.execute(f"EXPLAIN (FORMAT JSON) {sql}", values)
            for node in nodes(cursor.fetchone()[0][0]["Plan"]):
                if node["Node Type"] in SCANS and node["Relation Name"] not in SMALL_TABLES:
                    assert "Index Cond" in node or node.get("Index Name") in partial_indexes(), (step, sql)
