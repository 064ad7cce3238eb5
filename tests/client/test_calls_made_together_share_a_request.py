import asyncio

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from raven_reliability.client import Client, Refused
from raven_reliability.client.batches import Batches


class Api:
    """A call's body says how a batch answers it. Made alone, every call succeeds."""

    def __init__(self, batch_status=200):
        self.requests, self.batch_status = [], batch_status

    async def answer(self, request):
        body = await request.json()
        if request.path != "/api/v1/batch":
            self.requests.append(body["n"])
            return web.json_response(body)
        calls = [call["body"] for call in body["calls"]]
        self.requests.append([call["n"] for call in calls])
        answers = [{"status": one.get("status", 200), "body": one | {"code": "no", "detail": ""}} for one in calls]
        return web.json_response({"answers": answers}, status=self.batch_status)

    def call(self, *bodies, cancel=()):
        async def main():
            (app := web.Application()).router.add_post("/{path:.*}", self.answer)
            async with TestServer(app) as server, Client(str(server.make_url("")), "token") as client:
                calls = [asyncio.create_task(client.call("POST", "/leases/1/heartbeat", body)) for body in bodies]
                await asyncio.sleep(0)
                for place in cancel:
                    calls[place].cancel()
                return await asyncio.gather(*calls, return_exceptions=True)

        return [one["n"] if isinstance(one, dict) else one for one in asyncio.run(main())]


def test_each_gets_its_own_answer_from_batches_of_a_bounded_size():
    assert (api := Api()).call(*({"n": n} for n in range(300))) == list(range(300))
    assert sorted(map(len, api.requests)) == [50, 250]


def test_a_lone_call_a_large_one_and_one_that_waits_go_by_themselves():
    assert (api := Api()).call({"n": 0}, {"n": 1, "handle": "x" * 20_000}, {"n": 2, "wait": 5}) == [0, 1, 2]
    assert sorted(api.requests) == [0, 1, 2]


def test_a_refusal_is_raised_to_its_caller_and_an_outage_is_tried_again_alone():
    fine, refused, repeated = (api := Api()).call({"n": 0}, {"n": 1, "status": 409}, {"n": 2, "status": 503})

    assert (fine, type(refused), refused.status, repeated) == (0, Refused, 409, 2)
    assert api.requests == [[0, 1, 2], 2]


@pytest.mark.parametrize("status", [413, 502])
def test_if_a_batch_fails_each_call_is_made_alone(status):
    assert Api(status).call({"n": 0}, {"n": 1}) == [0, 1]


def test_a_call_that_is_cancelled_in_time_is_never_made():
    assert (api := Api()).call({"n": 0}, {"n": 1}, {"n": 2}, cancel=[0])[1:] == [1, 2]
    assert api.requests == [[1, 2]]


@pytest.mark.skipif(not hasattr(asyncio, "eager_task_factory"), reason="needs Python 3.12")
def test_a_call_is_not_forgotten_by_a_sender_that_starts_at_once():
    async def main():
        asyncio.get_running_loop().set_task_factory(asyncio.eager_task_factory)
        joining = asyncio.create_task(Batches(post=None).join("/turns", b"{}"))
        for _ in range(5):
            await asyncio.sleep(0)
        return joining.done()

    assert asyncio.run(main())
