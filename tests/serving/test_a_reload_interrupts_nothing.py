"""`reload`, against the real service."""

import json
import os
import shutil
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from http.client import HTTPConnection
from threading import Event

import psutil

from tests.fakes import agents
from tests.harness.configs import client, two_agents
from tests.harness.service import COMMAND, ROOT, TOKEN, is_alive
from tests.harness.waiting import free_port, until

RELOADS = 20
MOST_REQUESTS = 20_000
PULLER = """
[agents.far]
kind = "pull"
[clients.puller]
token = ["puller-token", { file = "token" }]
agents = ["far"]
"""


def call(connection, method, path, body=None, token=TOKEN):
    """It never tries again, and reconnects only when it was told to."""
    headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
    connection.request(method, f"/api/v1{path}", body and json.dumps(body), headers)
    response = connection.getresponse()
    response.read()
    return response.status


def connect(service):
    return closing(HTTPConnection("127.0.0.1", service.port, timeout=60))


def reload(service):
    result = service.command("reload")
    assert (result.returncode, result.stdout) == (0, "Reloaded.\n"), result.stderr


def refusal(service):
    result = service.command("reload")
    assert (result.returncode, result.stdout) == (1, "")
    return result.stderr


def begin_reload(service):
    return subprocess.Popen([*COMMAND, "reload"], env=service.env, stderr=subprocess.PIPE, text=True)


def begin_run(service, text, channel="shop"):
    turn = service.say(text, channel, conversation=text)
    until(lambda: text in agents.effects(service))
    return turn


def serving(service):
    return service.pids("web"), service.pids("workers")


def new_web(service, before):
    found = [one for one in psutil.Process(service.process.pid).children() if one not in before and is_alive(one)]
    return next((one for one in found if name_of(one) == "raven-web"), None)


def name_of(process):
    with suppress(psutil.NoSuchProcess):
        return process.name()
    return ""


def test_twenty_reloads_under_load_fail_no_request_and_cut_no_run_short(make_service, receiver):
    config = agents.table() + receiver.config() + client("shop") + PULLER
    service = make_service(config, drain_seconds=0.1, lease_seconds=15, send_timeout_seconds=15)
    (service.home / "token").write_text("token-0\n")
    service.start()
    texts, done = ["wait throughout"], Event()
    begin_run(service, "wait throughout")
    size = len(service.processes())

    def post(name, keeps_alive):
        """It repeats each message until that is answered, so that a slow machine builds up no backlog."""
        text = None
        with connect(service) as connection:
            for number in range(MOST_REQUESTS):
                if is_new := text is None or text in receiver.replies(name):
                    texts.append(text := f"{name} {number}")
                message = {"channel": "shop", "conversation": name, "message_id": text, "text": text}
                assert call(connection, "POST", "/turns", message) == (201 if is_new else 200)
                if not keeps_alive:
                    connection.close()
                if done.wait(0.1):
                    return

    def poll():
        with connect(service) as connection:
            for _ in range(MOST_REQUESTS):
                assert call(connection, "POST", "/leases", {"agent": "far", "wait": 2}, "puller-token") == 200
                if done.is_set():
                    return

    def wait_for(condition):
        """On a slow machine, the idle connection must be used now and then, or it would be closed as stalled."""
        for _ in range(60):
            assert call(idle, "GET", "/client") == 200
            with suppress(AssertionError):
                return until(condition, 5)
        raise AssertionError("gave up waiting")

    with ThreadPoolExecutor() as pool, connect(service) as idle:
        load = [pool.submit(post, "kept", True), pool.submit(post, "fresh", False), pool.submit(poll)]
        try:
            for number in range(1, RELOADS + 1):
                texts.append(text := f"wait {number}")
                service.say(text, conversation=text)
                wait_for(lambda text=text: text in agents.effects(service))
                (service.home / "token").write_text(f"token-{number}\n")
                reloading = begin_reload(service)
                wait_for(lambda reloading=reloading: reloading.poll() is not None)
                assert reloading.communicate()[1] == ""
                assert [call(idle, "GET", "/client", token=f"token-{n}") for n in (number - 1, number)] == [401, 200]
                agents.release(service, f"wait {number - 1}")  # so each outlasts two reloads
        finally:
            done.set()
        for job in load:
            job.result()

    for text in ("wait throughout", f"wait {RELOADS}"):
        agents.release(service, text)
    until(lambda: len(receiver.replies()) >= len(texts), what="every reply")
    assert sorted(agents.effects(service)) == sorted(receiver.replies()) == sorted(texts)
    assert len(receiver.calls) == len(texts)  # no notice, and nothing sent twice
    assert service.rows("SELECT count(*) FROM turns_lease") == [(len(texts),)]
    until(lambda: len(service.processes()) == size, what="the old processes to exit")
    until(lambda: len(list(service.home.glob("raven-reliability-*"))) == 1)
    assert "WARNING serve." not in service.log
    assert "ERROR" not in service.log
    assert "CRITICAL" not in service.log


def test_a_reload_that_is_refused_says_why_and_changes_nothing(make_service, receiver):
    good = two_agents(receiver)
    service = make_service(good, lease_seconds=15)
    assert "No service is running" in refusal(service)
    turn = begin_run(service.start(), "wait pay")
    before, path = serving(service), service.home / "config.toml"
    whole = path.read_text()

    wrong = {
        "channels.shop: still has unsettled work": whole.replace("shop", "store"),
        "agents.assistant: still has": whole.replace(agents.table(), '[agents.assistant]\nkind = "echo"\n'),
        "server.bind: a change takes a restart": whole.replace(f":{service.port}", f":{free_port()}"),
        "agents.assistant.target: cannot be imported": whole.replace(":work", ":typo", 1),
        "clients.puller.token: the file that it names cannot be read": whole + PULLER,
        "is missing or empty": "",
        "cannot be read as TOML": whole + "[channels.half",
    }
    for reason, text in wrong.items():
        path.write_text(text)
        said = refusal(service)
        assert (reason in said, said.endswith("Nothing was changed.\n"), serving(service)) == (True, True, before), said

    # A process that dies comes back as the last reload had it, whatever is on disk.
    (service.home / "token").write_text("from-a-file")
    service.configure(good + PULLER)
    service.process.send_signal(signal.SIGHUP)
    until(lambda: "Reloaded." in service.log)
    path.write_text("[channels.half")
    (service.home / "token").write_text("half edi")
    (web,) = until(lambda: len(pids := service.pids("web")) == 1 and pids)
    os.kill(web, signal.SIGKILL)
    assert service.api("GET", "/client", token="from-a-file").status == 200

    agents.release(service, "wait pay")
    service.wait_for(turn, "completed", "delivered")
    assert receiver.seen() == [("reply", "wait pay")]


def test_a_channel_is_not_removed_from_under_a_message_that_arrives_during_the_reload(make_service, receiver):
    echo = '[agents.assistant]\nkind = "echo"\n'
    service = make_service(echo + receiver.config() + client("shop"), lease_seconds=15).start()
    body = json.dumps({"channel": "shop", "conversation": "c1", "message_id": "m1", "text": "late"}).encode()
    service.configure(echo + client())

    with connect(service) as slow:
        headers = {"Authorization": f"Bearer {TOKEN}", "Content-Type": "application/json", "Content-Length": len(body)}
        slow.request("POST", "/api/v1/turns", headers=headers)
        reloading = begin_reload(service)
        until(lambda: "worker.retiring" in service.log)
        slow.send(body)
        assert slow.getresponse().status == 201

    assert reloading.communicate(timeout=120)[1].endswith("The earlier configuration is in force again.\n")
    until(lambda: service.rows("SELECT state FROM outbox_deliveryrecord") == [("delivered",)])
    assert receiver.replies() == ["late"]
    reload(service)
    assert service.api("GET", "/client").json()["channels"] == {}


def test_a_second_reload_and_a_kill_during_one_are_safe(make_service, receiver):
    config = two_agents(receiver) + '[agents.held]\nkind = "python"\ntarget = "tests.serving.held_agent.answer"\n'
    service = make_service(config, lease_seconds=600).start()
    unsafe, safe = begin_run(service, "wait pay"), begin_run(service, "wait think", "safe")
    before, processes = serving(service), service.processes()

    (held := service.home / "held").touch()
    reloading = begin_reload(service)
    until(lambda: new_web(service, processes)).kill()
    assert "The new web process did not start (exited)" in reloading.communicate(timeout=120)[1]
    assert (reloading.returncode, serving(service)) == (1, before)

    # The second is asked for after the first has read the file, so it must read it again.
    first = begin_reload(service)
    until(lambda: new_web(service, processes))
    service.configure(config + '[clients.added]\ntoken = "added"')
    held.unlink()
    reload(service)
    assert (first.communicate(timeout=120)[1], service.api("GET", "/client", token="added").status) == ("", 200)

    held.touch()
    processes, reloading = service.processes(), begin_reload(service)
    until(lambda: new_web(service, processes))
    processes = service.processes()
    service.process.kill()
    assert "stopped before the reload was done" in reloading.communicate(timeout=120)[1]
    until(lambda: not any(map(is_alive, processes)), what="every process to end")
    assert "No service is running" in refusal(service)

    held.unlink()
    agents.release(service, "wait think")
    service.start().wait_for(safe, "completed", "delivered")  # long before its lease would lapse
    assert service.wait_for(unsafe, "awaiting_confirmation")["reason"] == "interrupted"
    assert sorted(agents.effects(service)) == ["wait pay", "wait think", "wait think"]


def test_a_reload_takes_up_the_servers_keys_but_no_new_code(make_service, receiver, tmp_path):
    for package in ("raven_reliability", "turns", "outbox", "templates"):
        shutil.copytree(ROOT / package, tmp_path / "code" / package)
    service = make_service(config := '[agents.assistant]\nkind = "echo"\n' + receiver.config() + client("shop"))
    service.env["PYTHONPATH"], service.env["PYTHONSAFEPATH"] = str(tmp_path / "code"), "1"
    service.start()
    for module in ("web/server.py", "worker/loop.py"):
        (tmp_path / "code/raven_reliability" / module).write_text("raise SystemExit")
    service.server |= {"public_url": "https://bot.example", "log_level": "warning"}
    service.configure(config)

    reload(service)

    service.wait_for(turn := service.say(), "completed", "delivered")
    assert turn not in service.log
    assert service.request("GET", "/admin/login/", headers={"Host": "bot.example"}).status == 200


def test_a_retiring_worker_keeps_its_runs_while_frozen_loses_them_when_dead_and_drains_at_a_stop(
    make_service, receiver
):
    service = make_service(two_agents(receiver), lease_seconds=600, drain_seconds=60).start()
    safe, (old,) = begin_run(service, "wait think", "safe"), service.pids("workers")
    reload(service)

    os.kill(old, signal.SIGSTOP)
    for number in range(3):  # each takes the new worker through its loop several times
        service.wait_for(service.say(f"meanwhile {number}"), "completed", "delivered")
    assert service.rows(f"SELECT outcome FROM turns_lease WHERE turn_id = '{safe}'") == [("",)]

    os.kill(old, signal.SIGKILL)
    until(lambda: agents.effects(service).count("wait think") == 2)
    reload(service)

    processes = service.processes()
    service.process.terminate()
    until(lambda: service.log.partition("Stopping.")[2].count("worker.draining") == 2)
    agents.release(service, "wait think")
    assert service.process.wait(60) == 0
    until(lambda: not any(map(is_alive, processes)), what="every process to end")
    assert receiver.replies("wait think") == ["wait think"]
