"""For a while, no process of the service can write to its database, its log or its temporary folder."""

import asyncio
import os
import signal
import threading
import time
from contextlib import contextmanager, suppress

import psutil
import pytest

from outbox.base.backoff import Backoff
from raven_reliability.serving import vitals
from raven_reliability.serving.supervisor import Child
from tests.harness.service import TOKEN
from tests.harness.waiting import until

AGENT = '[agents.assistant]\nkind = "echo"\n'
CLIENT = f'[clients.test]\ntoken = "{TOKEN}"\nchannels = ["shop"]\n'

pytestmark = pytest.mark.sqlite  # PostgreSQL's disk is not written by our processes


@contextmanager
def full_disk(service):
    def limit(size):
        for _ in range(2):  # the second time for any process that was started during the first
            for process in service.processes():
                with suppress(psutil.NoSuchProcess):
                    process.rlimit(psutil.RLIMIT_FSIZE, (size, psutil.RLIM_INFINITY))

    limit(0)
    yield
    limit(psutil.RLIM_INFINITY)


def test_nothing_is_acknowledged_while_the_disk_is_full_and_all_goes_on_after(make_service, receiver):
    filled = threading.Event()

    async def answer_once_full(event, request):
        await asyncio.to_thread(filled.wait, 60)

    receiver.answer = answer_once_full
    service = make_service(AGENT + receiver.config() + CLIENT).start()
    service.say("one")
    service.say("two")
    third = {"channel": "shop", "conversation": "c1", "message_id": "m3", "text": "three"}
    until(lambda: receiver.calls)
    with full_disk(service):
        filled.set()  # so the worker has a receipt that it cannot store
        until(receiver.replies)
        for _ in range(20):
            refused = service.api("POST", "/turns", third)
            assert (refused.status, refused.headers["Retry-After"]) == (503, "1")
        assert receiver.replies() == ["one"]
    accepted = service.api("POST", "/turns", third)
    assert accepted.status == 201
    service.wait_for(accepted.json()["id"], delivery="delivered")
    assert receiver.replies() == ["one", "two", "three"]
    assert "serve.restarting" not in service.log


def test_a_process_that_dies_while_the_disk_is_full_is_replaced_afterwards(make_service, receiver):
    service = make_service(AGENT + receiver.config() + CLIENT).start()
    (web,) = service.pids("web")
    (folder,) = service.home.glob("raven-reliability-*/web")
    with full_disk(service):
        folder.rename(service.home / "moved")  # a try at a start makes it again
        os.killpg(os.getpgid(web), signal.SIGKILL)
        until(lambda: service.process.poll() is not None or folder.exists())
    until(lambda: service.process.poll() is not None or service.answers("/healthz"))
    assert service.process.poll() is None
    service.wait_for(service.say("one"), delivery="delivered")
    assert receiver.replies() == ["one"]


def test_a_start_that_cannot_write_its_files_is_tried_again(tmp_path, caplog, monkeypatch):
    monkeypatch.setattr("raven_reliability.serving.supervisor.BETWEEN_STARTS", Backoff(0.01, 0.01))
    child = Child("web", lambda: (vitals.show_life(), time.sleep(60)), tmp_path / "not-yet" / "serve")
    try:
        child.tend()
        assert [one.message for one in caplog.records if one.name == "raven_reliability.serve"] == [
            "serve.cannot_start"
        ]
        (tmp_path / "not-yet").mkdir()
        until(lambda: (child.tend(), child.is_up)[1])
    finally:
        child.kill()
