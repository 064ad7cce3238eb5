"""However the service is stopped, no turn is discarded and no process stays behind."""

import os
import signal
import socket
import subprocess
from contextlib import suppress
from types import SimpleNamespace

import psutil
import pytest

from raven_reliability.serving import startup
from tests.fakes import agents
from tests.harness.configs import client, two_agents
from tests.harness.service import COMMAND, is_alive
from tests.harness.waiting import free_port, until


def terminate_serve(service):
    service.process.terminate()


def terminate_group(service):
    os.killpg(service.process.pid, signal.SIGTERM)


def press_ctrl_c(service):
    os.killpg(service.process.pid, signal.SIGINT)


def terminate_every_process(service):
    """As systemd does by default."""
    for process in service.processes():
        with suppress(psutil.NoSuchProcess):
            process.terminate()


def wait_until_gone(processes):
    until(lambda: not any(map(is_alive, processes)), what="every process to end")


@pytest.mark.parametrize("terminate", [terminate_serve, terminate_group, press_ctrl_c, terminate_every_process])
def test_sigterm_lets_a_run_finish_and_sends_its_reply(make_service, receiver, terminate):
    service = make_service(two_agents(receiver), drain_seconds=60).start()
    service.say("wait pay")
    service.say("behind")
    until(lambda: agents.effects(service))
    processes = service.processes()

    terminate(service)
    until(lambda: "worker.draining" in service.log)
    agents.release(service, "wait pay")

    assert service.process.wait(60) == 0
    wait_until_gone(processes)
    assert agents.effects(service) == receiver.replies() == ["wait pay"]
    assert service.rows("SELECT state FROM turns_turn ORDER BY state") == [("accepted",), ("completed",)]


def test_runs_that_outlast_the_drain_are_handed_over(make_service, receiver):
    service = make_service(two_agents(receiver), drain_seconds=0.5).start()
    service.say("wait pay")
    safe = service.say("wait think", "safe", "c2")
    until(lambda: len(agents.effects(service)) == 2)

    assert service.stop() == 0
    states = dict(service.rows("SELECT agent, state FROM turns_turn"))
    assert states == {"assistant": "awaiting_confirmation", "replayable": "accepted"}

    agents.release(service, "wait think")
    service.start().wait_for(safe, "completed", "delivered")
    until(lambda: receiver.seen("notice", conversation="c1"))
    assert agents.effects(service).count("wait pay") == 1


def test_killing_serve_alone_leaves_nothing_and_it_can_start_again_at_once(make_service, receiver):
    service = make_service(two_agents(receiver)).start()
    turn = service.say("wait think", "safe")
    until(lambda: agents.effects(service))
    processes, (folder,) = service.processes(), service.home.glob("raven-reliability-*")

    service.process.kill()
    service.process.wait()
    service.start()

    assert not any(map(is_alive, processes))
    assert not folder.exists()
    agents.release(service, "wait think")
    service.wait_for(turn, "completed", "delivered")


def test_the_sighup_of_a_terminal_that_has_closed_stops_it(make_service):
    service, (window, terminal) = make_service(""), os.openpty()
    service.process = subprocess.Popen([*COMMAND, "serve"], env=service.env, stdout=terminal, start_new_session=True)
    os.close(terminal)
    until(lambda: service.answers("/readyz"))

    os.close(window)
    service.process.send_signal(signal.SIGHUP)

    until(lambda: service.process.poll() is not None, what="serve to stop")


def test_a_port_that_a_dying_service_still_holds_is_waited_for(configure, monkeypatch):
    with socket.create_server(("127.0.0.1", free_port())) as dying:
        configure(f'[server]\nbind = "127.0.0.1:{dying.getsockname()[1]}"')
        monkeypatch.setattr(startup, "time", SimpleNamespace(monotonic=lambda: 0, sleep=lambda _: dying.close()))

        startup.check_port()

        assert dying.fileno() == -1


def test_the_work_goes_on_whichever_process_is_killed_even_with_config_toml_half_edited(make_service, receiver):
    config = '[agents.assistant]\nkind = "echo"\n' + receiver.config("safe") + client("safe")
    service = make_service(config, lease_seconds=1).start()
    (service.home / "config.toml").write_text("[channels.half")

    def tree():
        """Everything under `serve`, in an order that restarts keep."""
        with suppress(psutil.NoSuchProcess, ProcessLookupError):
            living = [process for process in service.processes()[1:] if is_alive(process)]
            groups = {os.getpgid(pid): role for role in ("web", "workers") for pid in service.pids(role)}
            return sorted(living, key=lambda p: (groups.get(os.getpgid(p.pid), ""), p.create_time(), p.pid))
        return []

    def answered(text):
        with suppress(OSError):
            if len(tree()) == size and service.pids("web") and service.pids("workers"):
                service.say(text, "safe", message_id=text)
        return text in receiver.replies()

    size = len(tree())
    assert size >= 8  # two guards, the web process and django-q2's five
    # Newest first: a replacement joins the end, so the places still to come keep their process.
    for place in reversed(range(size)):
        victim = until(lambda: len(processes := tree()) == size and processes)[place]
        victim.kill()
        until(lambda victim=victim: not victim.is_running(), what="its parent to notice")
        until(lambda place=place: answered(f"after {place}"), what=f"an answer after killing process {place}")

    processes = service.processes()
    assert service.stop() == 0
    wait_until_gone(processes)
