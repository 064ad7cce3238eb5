"""Claims of leases and of attempts, against the real service."""

import signal

import pytest

from tests.harness.waiting import until
from tests.web.rig import MOST_THREADS, answer, answered, call, message, open_connections, web_process


class Queue:
    def __init__(self, service, send, path):
        self.service, self.send, self.path = service, send, path
        self.whose = {"agent": "assistant"} if path == "/leases" else {"channel": "shop"}

    def poll(self):
        return self.send(call(self.path, self.whose | {"limit": 1, "wait": 30}))

    def claim_now(self):
        """It lines up behind the first look of every earlier poll."""
        return self.service.api("POST", self.path, self.whose).json()["items"]

    def add_work(self, conversation="c1"):
        if self.path == "/leases":
            assert self.service.api("POST", "/turns", message(conversation)).status == 201
        else:
            proactive = {"channel": "shop", "conversation": conversation, "key": "k", "text": "hello"}
            assert self.service.api("POST", "/deliveries", proactive).status == 200


@pytest.fixture(params=["/leases", "/attempts"])
def queue(request, service, send):
    return Queue(service, send, request.param)


def test_two_thousand_polls_wait_and_each_piece_of_work_wakes_one(service, queue):
    polls = [queue.poll() for _ in range(2000)]
    assert queue.claim_now() == []
    assert answered(polls) == []
    assert web_process(service).num_threads() < MOST_THREADS

    for conversation in "abc":
        queue.add_work(conversation)
    until(lambda: len(answered(polls)) >= 3)

    assert [len(answer(poll).json()["items"]) for poll in answered(polls)] == [1, 1, 1]


def test_polls_whose_callers_have_gone_leave_the_work_to_one_who_waits(queue):
    living = queue.poll()
    assert queue.claim_now() == []
    dead = [queue.poll() for _ in range(20)]
    assert queue.claim_now() == []
    for poll in dead:
        poll.close()

    queue.add_work()

    assert len(answer(living).json()["items"]) == 1


def test_a_claim_that_was_abandoned_before_it_was_read_takes_nothing(service, queue):
    queue.add_work()
    process = web_process(service)
    process.send_signal(signal.SIGSTOP)
    for _ in range(20):
        queue.poll().close()
    process.send_signal(signal.SIGCONT)
    until(lambda: service.answers("/healthz") and not open_connections(service))

    assert len(queue.claim_now()) == 1


def test_a_stop_answers_the_polls_that_wait(service, queue):
    poll = queue.poll()
    assert queue.claim_now() == []

    assert service.stop() == 0

    assert answer(poll).json() == {"items": []}
    assert " ERROR " not in service.log
