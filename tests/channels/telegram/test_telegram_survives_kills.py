from contextlib import closing

import pytest

from tests.fakes import agents
from tests.harness.waiting import until


def test_updates_fetched_but_not_committed_and_a_backlog_each_run_once_in_order(make_service, telegram):
    service = make_service(agents.table() + telegram.config()).start()
    until(lambda: len(telegram.made("getUpdates")) > 1)
    with closing(service.connect()) as database:
        database.execute("BEGIN; LOCK turns_turn" if service.database_url else "BEGIN IMMEDIATE")
        telegram.write(text="one")
        until(lambda: telegram.served)
        service.kill()
    assert (len(telegram.updates), service.rows("SELECT id FROM turns_turn")) == (1, [])
    for text in ("two", "three", "four"):
        telegram.write(text=text)
    service.start()
    until(lambda: "four" in "".join(telegram.shown()) and not telegram.reactions() and not telegram.updates)
    assert "\n".join(telegram.shown()).split() == agents.effects(service) == ["one", "two", "three", "four"]
    assert telegram.token not in service.log


@pytest.mark.postgresql
def test_one_node_listens_and_another_takes_over_when_it_is_killed(make_service, telegram):
    config = agents.table() + telegram.config()
    first = make_service(config, lease_seconds=6).start()
    until(lambda: telegram.made("getUpdates"))
    second = make_service(config, first.database_url, lease_seconds=6).start()
    until(lambda: len(second.rows("SELECT 1 FROM turns_heartbeat WHERE role = 'worker'")) == 2)
    telegram.write(text="one")
    until(lambda: second.rows("SELECT state FROM outbox_deliveryrecord") == [("delivered",)])
    assert (len(telegram.made("getMe")), telegram.conflicts) == (1, 0)
    first.kill()
    telegram.write(text="two")
    until(lambda: telegram.shown() == ["one", "two"])
    assert (len(telegram.made("getMe")), telegram.conflicts) == (2, 0)
