"""The sweep holds a pull worker to its lease and its deadline only for as long as the API was there."""

import os
from contextlib import closing

import psycopg
import pytest

from tests.harness.waiting import until
from tests.web.rig import claim, message

pytestmark = pytest.mark.postgresql

OTHERS = "FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()"
REFUSE_WRITES = """
    CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE read_only_sql_transaction; END';
    CREATE TRIGGER refuse BEFORE INSERT ON turns_turn EXECUTE FUNCTION refuse()
"""


def test_it_stops_while_requests_cannot_reach_the_database_although_it_could(service):
    def last_beat():
        return psql.execute("SELECT max(seen_at) FROM turns_heartbeat").fetchone()[0]

    def last_beat_after_a_refusal():
        assert service.api("POST", "/turns", message("c1")).status == 503
        return last_beat()

    with closing(service.connect()) as psql, psycopg.connect(os.environ["DATABASE_URL"], autocommit=True) as server:
        beating = f"SELECT pid {OTHERS} AND query LIKE 'UPDATE \"turns_heartbeat\"%'"
        (its_own,) = until(lambda: psql.execute(beating).fetchone())
        server.execute(f"ALTER DATABASE {psql.info.dbname} ALLOW_CONNECTIONS false")
        psql.execute(f"SELECT pg_terminate_backend(pid, 60000) {OTHERS} AND pid <> {its_own}")

        stopped_at = last_beat_after_a_refusal()
        assert last_beat_after_a_refusal() == stopped_at

        server.execute(f"ALTER DATABASE {psql.info.dbname} ALLOW_CONNECTIONS true")
        until(lambda: last_beat() > stopped_at)
    assert "serve.restarting" not in service.log


@pytest.mark.parametrize("loser", ["heartbeat", "request"])
def test_after_the_briefest_loss_a_deadline_waits_for_the_workers_report(service, loser):
    def awaits_report():
        return service.rows("SELECT report_by IS NOT NULL FROM turns_lease")[0][0]

    until(lambda: service.rows("SELECT 1 FROM turns_heartbeat"))
    service.say()
    claim(service)

    with closing(service.connect()) as psql:
        if loser == "heartbeat":
            psql.execute(f"SELECT pg_terminate_backend(pid) {OTHERS}")
        else:
            psql.execute(REFUSE_WRITES)
            assert service.api("POST", "/turns", message("c2")).status == 503

    until(awaits_report)
