"""What operators and adapters ask for reads no more rows as history grows."""

import re
from datetime import timedelta

import pytest
from django.core.cache import cache
from django.db import connection
from django.test.utils import CaptureQueriesContext

from outbox.db import sql
from outbox.ids import new_id
from outbox.models import DeliveryRecord
from outbox.operations.deliveries import cancel_delivery
from tests.admin.test_admin import STATES, answered
from tests.factories import TurnFactory
from tests.harness.service import TOKEN
from tests.harness.steps import fresh
from turns.models import Turn

pytestmark = pytest.mark.django_db

LISTS = [
    "channel=shop",
    "conversation=quiet",
    *(f"state={state}" for state in Turn.State),
    *(f"delivery_state={state}" for state in DeliveryRecord.State),
]


def work_of(call):
    """Rows that PostgreSQL read, or tens of SQLite's instructions."""
    if connection.vendor == "postgresql":
        read = "SELECT sum(seq_tup_read + idx_tup_fetch) FROM pg_stat_xact_user_tables"
        [(before,)] = sql.run(read)
        call()
        return sql.run(read)[0][0] - before
    ticks = []
    connection.connection.set_progress_handler(lambda: ticks.append(1), 10)
    call()
    connection.connection.set_progress_handler(None, 0)
    return len(ticks)


@pytest.mark.slow
def test_no_page_or_list_works_harder_as_history_grows(admin_client, clock):
    old = fresh(answered())
    delivery, past = old.delivery, (old.accepted_at - timedelta(seconds=ago) for ago in range(10_000))
    clock.advance(3 * 86400)
    answered("rejected", {"code": "http_410"})
    TurnFactory()
    TurnFactory(conversation="quiet")

    def add_history(count):
        def copy(row, **fields):
            return type(row)(**{field.attname: getattr(row, field.attname) for field in row._meta.fields} | fields)

        copies = DeliveryRecord.objects.bulk_create(
            copy(delivery, id=new_id(), created_at=next(past)) for _ in range(count)
        )
        first = 10 + Turn.objects.count()
        Turn.objects.bulk_create(
            copy(old, id=new_id(), key_digest=new_id(), delivery_id=each.id, number=number, accepted_at=each.created_at)
            for number, each in enumerate(copies, first)
        )
        if connection.vendor == "postgresql":  # as autovacuum would
            sql.run("ANALYZE turns_turn, outbox_deliveryrecord, outbox_message")

    def steps(path):
        cache.clear()
        answers = []
        with CaptureQueriesContext(connection) as queries:
            work = work_of(lambda: answers.append(admin_client.get(path, headers={"Authorization": f"Bearer {TOKEN}"})))
        assert answers.pop().status_code == 200
        # To SQLite, counting a whole table is a single instruction.
        assert not [query for query in queries if re.fullmatch(r"SELECT COUNT((?!WHERE).)*", query["sql"] or "")]
        return work

    paths = ["/admin/", *(f"{path}?state={state}" for path, states in STATES.items() for state in states)]
    paths += [f"/api/v1/turns?limit=10&{query}" for query in LISTS]
    add_history(100)
    before = {path: steps(path) for path in paths}
    add_history(9000)  # with fewer, PostgreSQL rightly finds a whole table cheaper than 50 look-ups

    assert [path for path in paths if steps(path) > before[path] + 500] == []


def test_each_shortcut_past_history_still_finds_its_turns(api):
    expected = {"delivered": answered(), "failed": answered("rejected"), "cancelled": answered("rejected")}
    cancel_delivery(expected["cancelled"].delivery_id)
    expected |= {"pending": answered("retry"), "open": TurnFactory()}

    for state, turn in expected.items():
        assert [item["id"] for item in api("GET", f"/turns?delivery_state={state}").json()["items"]] == [turn.id]
