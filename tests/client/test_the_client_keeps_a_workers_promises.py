import asyncio
import re
import subprocess
import sys

from raven_reliability.client import Client, Failure, Question, Reply, work
from tests.harness.service import ROOT, TOKEN
from tests.harness.waiting import until


def working(service, handler, check, **options):
    async def main():
        async with Client(service.url, TOKEN) as client, asyncio.TaskGroup() as group:
            worker = group.create_task(work(client, "assistant", handler, **options))
            await asyncio.to_thread(check)
            worker.cancel()

    asyncio.run(main())


def test_the_client_imports_no_django():
    code = "import sys, raven_reliability.client; sys.exit('django' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], cwd=ROOT).returncode == 0


def test_a_bad_answer_fails_its_turn_with_a_code_and_stops_nothing(service, receiver, caplog):
    cases = [
        (Reply("x" * (2**20 + 1)), "answer_too_large"),
        ("x" * 2**23, "answer_too_large"),
        (Question(" "), "bad_answer"),
        (Question("?", handle=object()), "bad_answer"),
        (Reply("hi", [{"name": "nowhere"}]), "bad_answer"),
        (17, "bad_answer"),
        (Question("?", choices=["same", "Same"]), "bad_choices"),
        (Question("?", choices=["x" * 76]), "bad_choices"),
        (Question("?", only_choices=True), "bad_choices"),
        (Reply("hi", unread=[{"turn_id": "a whole message"}]), "bad_answer"),
        (Failure("no_stock"), "no_stock"),
        (ValueError("private"), "agent_error"),
        (asyncio.CancelledError(), "agent_error"),
        ("fine", None),
    ]

    async def handler(job):
        if isinstance(result := cases[int(job.text)][0], BaseException):
            raise result
        return result

    turns = [service.say(str(number)) for number in range(len(cases))]
    working(service, handler, lambda: service.wait_for(turns[-1], "completed", "delivered"))
    assert [service.turn(turn)["reason"] for turn in turns] == [code for _, code in cases]
    assert [kind for kind, _ in receiver.seen()] == ["notice"] * (len(cases) - 1) + ["reply"]
    assert "private" not in caplog.text


def test_a_deferred_start_heals_unseen_and_a_kept_handle_resumes(service, receiver):
    jobs = []

    async def handler(job):
        if job.mode == "run" and jobs:
            await job.keep({"task": 7})
            await job.emit("begun", key="first")
        jobs.append((job.mode, job.handle))
        if job.mode == "run":
            await asyncio.Event().wait()
        await job.emit("begun", key="first")
        return "done"

    turn, options = service.say(), {"defer_start": True, "concurrency": 1}
    working(service, handler, lambda: until(lambda: len(jobs) == 1), **options)
    working(service, handler, lambda: until(lambda: len(jobs) == 2), **options)
    working(service, handler, lambda: service.wait_for(turn, "completed", "delivered"), **options)
    assert jobs == [("run", None), ("run", {"task": 7}), ("resume", {"task": 7})]
    assert receiver.seen() == [("reply", "begun"), ("reply", "done")]


def test_an_answer_finished_after_the_lease_was_lost_is_still_offered(service, receiver):
    async def handler(job):
        service.wait_for(job.turn_id, "awaiting_confirmation")  # blocks the loop, and so the heartbeat
        try:
            await asyncio.Event().wait()
        except asyncio.CancelledError:
            return "late"

    turn = service.say()
    working(service, handler, lambda: service.wait_for(turn, "completed", "delivered"))
    assert receiver.replies() == ["late"]


def test_the_documented_adapter_and_worker_hold_a_conversation(make_service, spawn):
    page = (ROOT / "docs/client.md").read_text()
    toml, worker, _, adapter, *_ = re.findall(r"```(?:toml|python)\n(.*?)```", page, re.S)
    service = make_service(toml)
    service.env |= {"RAVEN_RELIABILITY_URL": service.url, "RAVEN_RELIABILITY_TOKEN": TOKEN}
    spawn([sys.executable, "-c", worker], service.start().env)
    terminal = spawn([sys.executable, "-c", adapter], service.env, stdin=subprocess.PIPE, bufsize=0)
    for line, answer in [(b"tea\n", "Order tea?"), (b"yes\n", "Ordered tea.")]:
        terminal.stdin.write(line)
        until(lambda: answer in terminal.log.read_text())  # noqa: B023
    assert terminal.log.read_text() == "Order tea?\n\n1. Yes\n2. No\nPlacing the order.\nOrdered tea.\n"
