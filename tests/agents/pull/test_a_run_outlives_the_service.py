import signal
import time

from tests.harness.waiting import until

HELD = "echo run >> runs; until [ -e go ]; do sleep 0.05; done; echo answer; touch done"


def test_a_run_finishes_unnoticed_across_five_kills_of_the_service(service, receiver, work, tmp_path):
    work(service, HELD)
    turn = service.say()
    until((tmp_path / "runs").exists)
    for restart in range(4):
        service.kill()
        if restart == 1:  # the lease lapses, and the next start dies as soon as recovery has begun to look at it
            time.sleep(service.server["lease_seconds"])
            beats = "SELECT name FROM turns_heartbeat WHERE role = 'worker'"
            before = set(service.rows(beats))
            service.launch()
            until(lambda: set(service.rows(beats)) - before)  # noqa: B023
            service.kill()
        service.start()
    (tmp_path / "go").touch()
    assert service.wait_for(turn, "completed", "delivered")["runs"] == 1
    assert (receiver.seen(), (tmp_path / "runs").read_text()) == ([("reply", "answer")], "run\n")
    assert service.rows("SELECT outcome FROM turns_lease") == [("completed",)]


def test_an_answer_finished_in_an_outage_longer_than_the_lease_is_delivered(service, receiver, work, tmp_path):
    work(service, HELD)
    turn = service.say()
    until((tmp_path / "runs").exists)
    service.kill()
    (tmp_path / "go").touch()
    until((tmp_path / "done").exists)
    time.sleep(service.server["lease_seconds"] + 1)
    service.start().wait_for(turn, "completed", "delivered")
    assert receiver.seen() == [("reply", "answer")]


def test_a_frozen_holder_that_was_replaced_changes_nothing_when_it_wakes(service, receiver, work, tmp_path):
    frozen = work(service, HELD, "--concurrency", "1")
    turn = service.say()
    until((tmp_path / "runs").exists)
    frozen.send_signal(signal.SIGSTOP)
    (tmp_path / "go").touch()
    service.wait_for(turn, "awaiting_confirmation")
    work(service, "touch second; until [ -e go2 ]; do sleep 0.05; done; echo replacement")
    service.api("POST", f"/turns/{turn}/retry", {"runs": 1})
    until((tmp_path / "second").exists)
    frozen.send_signal(signal.SIGCONT)
    until(lambda: "no longer ours" in frozen.log.read_text())
    assert (service.turn(turn)["state"], frozen.poll()) == ("running", None)
    (tmp_path / "go2").touch()
    assert service.wait_for(turn, "completed", "delivered")["runs"] == 2
    assert receiver.replies() == ["replacement"]
