import asyncio
import threading

import pytest
from aiohttp import web

from outbox.models import Attempt, Message
from raven_reliability.worker.loop import Loop
from tests.harness.steps import fresh
from tests.harness.waiting import until
from tests.outbox.moves import queue, state


@pytest.fixture
def run_until(transactional_db, configure, receiver):
    configure(f'agents.assistant.kind = "echo"\n{receiver.config()}')
    loop = Loop()
    yield lambda condition: until(lambda: (loop.step(0.01), condition())[1])
    loop.drain(0)


def closed():
    return list(Attempt.objects.exclude(outcome="").order_by("claimed_at").values_list("outcome", "code"))


def answer_with(receiver, status=200, **options):
    async def answer(event, request):
        return web.Response(status=status, **options)

    receiver.answer = answer


@pytest.mark.parametrize(
    ("status", "outcome"),
    [(204, "sent"), (307, "blocked"), (401, "blocked"), (410, "rejected"), (429, "retry"), (503, "unknown")],
)
def test_each_status_gives_its_outcome_in_one_call(clock, run_until, receiver, status, outcome):
    answer_with(receiver, status, headers={"Location": f"{receiver.url}/elsewhere", "Retry-After": "33"})
    queue()
    assert run_until(closed)[0][0] == outcome
    assert len(receiver.calls) == 1
    if due_at := Message.objects.get().due_at:
        assert (due_at - clock.now()).total_seconds() == pytest.approx(33, abs=1)


def test_a_dropped_connection_is_one_unknown_call_and_is_repeated_with_its_id(clock, run_until, receiver):
    async def drop(event, request):
        request.transport.abort()

    receiver.answer = drop
    delivery = queue()
    assert (run_until(closed), len(receiver.calls)) == ([("unknown", "connection_lost")], 1)
    receiver.answer = None
    clock.advance(1)
    run_until(lambda: state(delivery) == "delivered")
    assert receiver.calls == [receiver.calls[0]] * 2


def test_a_receiver_that_was_down_gets_everything_once_and_in_order(run_until, receiver):
    receiver.down()
    *_, last = [queue(text) for text in "abc"]
    assert run_until(closed)[0] == ("blocked", "unreachable")
    receiver.up()
    run_until(lambda: state(last) == "delivered")
    assert [call["data"]["text"] for call in receiver.calls] == list("abc")


def test_a_slow_send_holds_up_its_own_conversation_and_no_other(run_until, receiver):
    released = threading.Event()

    async def answer(event, request):
        if event["data"]["text"] == "0":
            await asyncio.to_thread(released.wait, 60)

    receiver.answer = answer
    *_, last = [queue(text) for text in "012345"]
    run_until(lambda: receiver.calls)
    other = queue("other", "c2")
    run_until(lambda: state(other) == "delivered")
    released.set()
    run_until(lambda: state(last) == "delivered")
    assert receiver.replies() == ["other", *"012345"]


@pytest.mark.parametrize(
    ("body", "context"),
    [('{"context": {"b": 2}}', {"a": 1, "b": 2}), ('{"context": 3}', {"a": 1}), ("OK", {"a": 1})],
)
def test_an_answer_may_add_to_the_context_and_cannot_undo_the_send(run_until, receiver, body, context):
    answer_with(receiver, text=body)
    delivery = queue(a=1)
    assert (run_until(closed), fresh(delivery).context) == ([("sent", "")], context)


def test_a_success_whose_body_stalls_is_still_sent(run_until, receiver, settings):
    settings.SEND_TIMEOUT_SECONDS = 4
    released = threading.Event()

    async def stall(event, request):
        response = web.StreamResponse()
        await response.prepare(request)
        await response.write(b"{")
        await asyncio.to_thread(released.wait, 60)
        return response

    receiver.answer = stall
    queue()
    outcomes = run_until(closed)
    released.set()
    assert outcomes == [("sent", "")]
