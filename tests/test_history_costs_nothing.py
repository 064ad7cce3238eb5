"""What operators and adapters ask for reads no more rows as history grows."""

import re
from datetime import timedelta

import pytest
from django.core.cache import cache
from django.db import connection
from django.test.utils import CaptureQueriesContext

from outbox.db import sql
from outbox.ids import fingerprint, new_id
from outbox.models import Channel, DeliveryRecord
from outbox.operations.deliveries import cancel_delivery
from raven_reliability.admin import search
from raven_reliability.admin.buttons import BUTTONS
from raven_reliability.admin.sealing import seal
from raven_reliability.admin.words import conversation_fingerprint
from raven_reliability.databases.postgresql import HOT_PATHS
from tests.admin.test_admin import STATES, answered
from tests.factories import TurnFactory
from tests.harness.operators import DELIVERIES, TURNS
from tests.harness.service import TOKEN
from tests.harness.steps import claim, complete, deliver, fresh
from turns.models import Turn

pytestmark = pytest.mark.django_db

LISTS = [
    "channel=shop",
    "conversation=quiet",
    "conversation=c1&message_id=often",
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


def plan_as_for(path):
    """The threads that serve the API have planner settings of their own."""
    if connection.vendor == "postgresql":
        for name, value in HOT_PATHS.items():
            sql.run(f"SET LOCAL {name} = {value if path.startswith('/api/') else 'DEFAULT'}")


def plan_of(statement):
    explain = "EXPLAIN" if connection.vendor == "postgresql" else "EXPLAIN QUERY PLAN"
    with connection.cursor() as cursor:
        cursor.execute(f"{explain} {statement}")
        return "\n".join(row[-1] for row in cursor.fetchall())


@pytest.mark.slow
def test_no_page_list_or_search_works_harder_as_history_grows(admin_client, agent, clock, monkeypatch):
    """The worst case: all of history has one sender, message id and conversation, and the rare ones are behind it."""
    agent()
    monkeypatch.setattr(search, "MOST_FOUND", 20)
    rare = TurnFactory(channel="other", sender="rare", conversation="seldom", message_id="once")
    complete(*claim())
    deliver("other")
    Turn.objects.update(agent="former")
    clock.advance(86400)
    old = fresh(answered(message_id="often"))
    delivery, past = old.delivery, (old.accepted_at - timedelta(seconds=ago) for ago in range(10_000))
    clock.advance(3 * 86400)
    answered("rejected", {"code": "http_410"})
    waiting = TurnFactory()
    TurnFactory(conversation="quiet")

    def add_history(count):
        def copy(row, **fields):
            return type(row)(**{field.attname: getattr(row, field.attname) for field in row._meta.fields} | fields)

        copies = DeliveryRecord.objects.bulk_create(
            copy(delivery, id=new_id(), created_at=next(past)) for _ in range(count)
        )
        first = -Turn.objects.count()
        Turn.objects.bulk_create(
            copy(old, id=new_id(), key_digest=new_id(), delivery_id=each.id, number=number, accepted_at=each.created_at)
            for number, each in zip(range(first, first - count, -1), copies, strict=True)
        )
        if connection.vendor == "postgresql":  # as autovacuum would
            sql.run("ANALYZE turns_turn, outbox_deliveryrecord, outbox_message")

    def steps(path):
        cache.clear()
        plan_as_for(path)
        answers, headers = [], {"Authorization": f"Bearer {TOKEN}"}
        with CaptureQueriesContext(connection) as queries:
            work = work_of(lambda: answers.append(admin_client.get(path, headers=headers)))
        assert answers.pop().status_code == 200, path
        statements[path] = [query["sql"] or "" for query in queries]
        # To SQLite, counting a whole table is a single instruction.
        assert not [one for one in statements[path] if re.fullmatch(r"SELECT COUNT((?!WHERE).)*", one)]
        return work

    indexes = {"/api/v1/turns?limit=10&message_id=once": "turns_by_message"}
    indexes |= {f"/api/v1/turns?message_id=often{more}": "turns_by_message" for more in ("", "&channel=shop")}
    for path in (TURNS, DELIVERIES):
        indexes[f"{path}?channel=other"] = "turns_by_channel"
        for turn in (rare, old):
            for value, index in {turn.sender: "turns_by_sender", turn.message_id: "turns_by_message"}.items():
                indexes |= {f"{path}?found={seal(typed)}": index for typed in (value, fingerprint(value))}
            for typed in (fresh(turn).conversation.address, conversation_fingerprint(turn.conversation_id)):
                indexes[f"{path}?found={seal(typed)}"] = "one_turn_per_number|sqlite_autoindex_turns_turn"
    paths = ["/admin/", *indexes, *(f"{path}?state={state}" for path, states in STATES.items() for state in states)]
    paths += [f"/api/v1/turns?limit=10&{query}" for query in LISTS]
    paths += [f"{TURNS}?{query}" for query in ("agent=former", "agent=former&channel=shop", f"found={seal(old.id)}")]
    paths += [f"{DELIVERIES}?channel=shop&state=delivered", f"{DELIVERIES}{delivery.id}/change/"]
    paths += [f"{TURNS}{waiting.id}/change/", f"{TURNS}conversation/{seal(old.conversation_id)}/"]
    paths += [button.url(channel="shop") for button in BUTTONS.values() if button.model is not Channel]
    statements = {}
    add_history(100)
    before = {path: steps(path) for path in paths}
    add_history(9000)  # with fewer, PostgreSQL rightly finds a whole table cheaper than 50 look-ups

    assert [path for path in paths if steps(path) > before[path] + 500] == []
    for path, index in indexes.items():
        plan_as_for(path)
        plans = "\n".join(plan_of(one) for one in statements[path] if '"turns_turn"' in one)
        assert re.search(index, plans), (path, plans)
        assert not re.search(r"Seq Scan on turns_turn|SCAN (turns_turn|[UVW]\d)|turns_by_age", plans), (path, plans)


def test_accepting_a_turn_writes_no_index_that_is_there_for_searches():
    TurnFactory()
    for_searches = [index for index in Turn._meta.indexes if re.match("turns_by_(sender|message|channel)", index.name)]

    assert [Turn.objects.filter(index.condition).count() for index in for_searches] == [0, 0, 0]
    complete(*claim())
    assert [Turn.objects.filter(index.condition).count() for index in for_searches] == [1, 1, 1]


def test_each_shortcut_past_history_still_finds_its_turns(api):
    expected = {"delivered": answered(), "failed": answered("rejected"), "cancelled": answered("rejected")}
    cancel_delivery(expected["cancelled"].delivery_id)
    expected |= {"pending": answered("retry"), "open": TurnFactory()}

    for state, turn in expected.items():
        assert [item["id"] for item in api("GET", f"/turns?delivery_state={state}").json()["items"]] == [turn.id]
