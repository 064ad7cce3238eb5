"""An acknowledged message is answered whenever the service dies, and no effect is repeated blindly."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from threading import Barrier

import pytest

from tests.fakes import agents
from tests.harness.configs import client, two_agents
from tests.harness.postgres import Cluster
from tests.harness.waiting import until

MESSAGE = {"channel": "shop", "conversation": "c1", "message_id": "m1", "text": "once"}


def test_a_message_racing_to_two_web_processes_is_one_turn(make_service, receiver):
    first = make_service(two_agents(receiver)).start()
    second = make_service(two_agents(receiver), first.database_url)
    if not first.database_url:
        (second.home / "db.sqlite3").symlink_to(first.home / "db.sqlite3")
    second.start("--only", "web")
    together = Barrier(4)

    def post(service, number):
        together.wait(60)
        return service.api("POST", "/turns", MESSAGE | {"message_id": f"m{number}", "text": f"text {number}"})

    with ThreadPoolExecutor(4) as pool:
        for number in range(10):
            answers = list(pool.map(post, [first, second] * 2, [number] * 4))
            assert sorted(answer.status for answer in answers) == [200, 200, 200, 201]
            (turn,) = {answer.json()["id"] for answer in answers}

    first.wait_for(turn, "completed", "delivered")
    assert agents.effects(first) == receiver.replies() == [f"text {number}" for number in range(10)]


def test_nothing_is_acknowledged_before_its_commit_and_nothing_is_lost_after(make_service, receiver):
    service = make_service(two_agents(receiver)).start("--only", "web")
    with closing(service.connect()) as database, ThreadPoolExecutor() as pool:
        lock = "BEGIN; LOCK turns_turn IN EXCLUSIVE MODE" if service.database_url else "BEGIN IMMEDIATE"
        database.execute(lock)
        assert service.api("POST", "/turns", MESSAGE).status == 503
        cut_short = pool.submit(service.api, "POST", "/turns", MESSAGE)
        assert service.answers("/healthz")
        service.kill()
        assert cut_short.exception() or cut_short.result().status == 503
    assert service.rows("SELECT id FROM turns_turn") == []

    accepted = service.start("--only", "web").api("POST", "/turns", MESSAGE)
    service.kill()
    turn = accepted.json()["id"]
    assert (accepted.status, service.rows("SELECT id, state FROM turns_turn")) == (201, [(turn, "accepted")])

    service.start().wait_for(turn, "completed", "delivered")
    repeat = service.restart("--only", "web").api("POST", "/turns", MESSAGE)
    assert (repeat.status, repeat.json()["id"], repeat.json()["state"]) == (200, turn, "completed")
    assert agents.effects(service) == receiver.replies() == ["once"]


@pytest.mark.quick
def test_a_run_that_was_killed_is_repeated_only_if_that_is_safe(make_service, receiver):
    service = make_service(two_agents(receiver)).start()
    unsafe, behind, safe = service.say("wait pay"), service.say("next"), service.say("wait think", "safe", "c2")
    until(lambda: len(agents.effects(service)) == 2)

    service.kill()
    agents.release(service, "wait pay")
    agents.release(service, "wait think")
    service.start()

    service.wait_for(safe, "completed", "delivered")
    service.wait_for(behind, "completed", "delivered")
    assert service.wait_for(unsafe, "awaiting_confirmation")["reason"] == "interrupted"
    assert sorted(agents.effects(service)) == ["next", "wait pay", "wait think", "wait think"]
    (kind, notice), reply = receiver.seen(conversation="c1")
    assert (kind, "/retry" in notice, reply) == ("notice", True, ("reply", "next"))
    assert receiver.replies("c2") == ["wait think"]


def test_owed_replies_and_their_context_outlast_a_kill_and_drain_once_in_order(make_service, receiver):
    service = make_service(two_agents(receiver)).start()
    receiver.down()
    twins = {
        name: service.say(f"wait {name}", name, message_id="m1", context={"to": name}) for name in ("shop", "safe")
    }
    delivery = service.turn(twins["shop"])["delivery"]["id"]
    assert service.rows("SELECT state FROM outbox_deliveryrecord") == [("open",), ("open",)]
    assert service.api("PATCH", f"/deliveries/{delivery}/context", {"card": 7}).status == 200
    later = [service.say(f"later {number}") for number in range(5)]
    for name in twins:
        agents.release(service, f"wait {name}")
    for turn in [*twins.values(), *later]:
        service.wait_for(turn, "completed", "pending")

    service.restart()
    assert {service.turn(turn)["delivery"]["state"] for turn in [*twins.values(), *later]} == {"pending"}

    async def slow_at_first(event, request):
        await asyncio.sleep(0.3 * (event["data"]["text"] == "wait shop"))

    receiver.answer = slow_at_first
    receiver.up()
    for turn in [*twins.values(), *later]:
        service.wait_for(turn, "completed", "delivered")

    assert [text for text in receiver.replies() if text != "wait safe"] == [
        "wait shop",
        *map("later {}".format, range(5)),
    ]
    contexts = {event["data"]["text"]: event["data"]["context"] for event in receiver.calls}
    assert (contexts["wait shop"], contexts["wait safe"]) == ({"to": "shop", "card": 7}, {"to": "safe"})
    assert len(receiver.calls) == len(agents.effects(service)) == 7


def test_a_run_three_times_as_long_as_its_lease_is_neither_repeated_nor_overtaken(make_service, receiver):
    service = make_service(two_agents(receiver), lease_seconds=1).start()
    service.say("wait long")
    until(lambda: agents.effects(service))
    second = service.say("second", message_id="m2")
    time.sleep(3)  # the three leases

    assert service.say("second", message_id="m2") == second
    assert agents.effects(service) == ["wait long"]
    agents.release(service, "wait long")
    service.wait_for(second, "completed", "delivered")
    assert agents.effects(service) == receiver.replies() == ["wait long", "second"]


@pytest.mark.postgresql
def test_a_crash_of_postgresql_is_refused_honestly_and_costs_no_run(make_service, receiver):
    with Cluster() as cluster:
        service = make_service(agents.table() + receiver.config() + client("shop"), cluster.url).start()
        turn = service.say("wait pay")
        until(lambda: agents.effects(service))

        cluster.stop("immediate")
        refused = service.api("POST", "/turns", MESSAGE)
        assert (refused.status, refused.headers["Retry-After"]) == (503, "1")
        agents.release(service, "wait pay")
        cluster.start()

        repeat = until(lambda: (answer := service.api("POST", "/turns", MESSAGE)).status != 503 and answer)
        until(lambda: len(receiver.replies()) == 2)
        assert repeat.status == 201
        assert agents.effects(service) == receiver.replies() == ["wait pay", "once"]
        assert service.rows(f"SELECT state FROM turns_turn WHERE id = '{turn}'") == [("completed",)]
        assert "serve.restarting" not in service.log
        service.kill()
