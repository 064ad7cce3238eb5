"""Merging, steering, drafts, choices and stops, through the client and a real service."""

import asyncio
import uuid
from contextlib import asynccontextmanager

import pytest

from raven_reliability.client import Client, Outgoing, Question, Refused, Reply, deliver, work
from raven_reliability.client.endings import MAYBE_MISSED
from tests.harness.service import TOKEN

CONFIG = f"""
[agents.assistant]
kind = "pull"

[channels.talk]
kind = "pull"
agent = "assistant"
while_busy = "steer"
drafts = true

[clients.test]
token = "{TOKEN}"
channels = ["talk"]
agents = ["assistant"]
"""


class Watched(Client):
    """Records its calls, and can keep the answer to a `take` from its caller."""

    def __init__(self, url):
        super().__init__(url, TOKEN)
        self.actions, self.withheld, self.lets_through = [], asyncio.Event(), asyncio.Event()
        self.lets_through.set()

    async def call(self, method, path, body=None):
        self.actions.append(path.rpartition("/")[2])
        answer = await super().call(method, path, body)
        if path.endswith("/take") and answer["items"] and not self.lets_through.is_set():
            self.withheld.set()
            await self.lets_through.wait()
        return answer


class Talk:
    def __init__(self, client):
        self.client, self.sent = client, []

    async def send(self, message: Outgoing):
        self.sent.append(message)

    async def say(self, text, conversation="c1", **about):
        return (await self.client.accept("talk", conversation, uuid.uuid4().hex, text, **about))["id"]

    def said(self, type="reply", conversation="c1"):
        return [message.text for message in self.sent if (message.type, message.conversation) == (type, conversation)]

    @asynccontextmanager
    async def working(self, handler, **options):
        """Leaving it is a crash, as far as the service can tell."""
        async with asyncio.TaskGroup() as group:
            worker = group.create_task(work(self.client, "assistant", handler, **options))
            yield
            worker.cancel()


async def until(condition):
    while not condition():
        await asyncio.sleep(0.02)


@pytest.fixture
def converse(make_service):
    service = make_service(CONFIG).start()

    async def main(scene):
        async with asyncio.timeout(90), Watched(service.url) as client, asyncio.TaskGroup() as group:
            talk = Talk(client)
            adapter = group.create_task(deliver(client, "talk", talk.send))
            await scene(talk)
            adapter.cancel()

    return lambda *scenes: [asyncio.run(main(scene)) for scene in scenes]


def test_a_job_merges_steers_streams_and_asks(converse):
    async def a_burst_and_a_correction_get_one_streamed_reply(talk):
        async def handler(job):
            assert [message["text"] for message in job.messages] == ["restart", "payments"]
            assert await job.take() == []
            await job.draft(activity="thinking")
            for number in range(1000):
                job.draft("x" * 2**20 + str(number))
                await asyncio.sleep(0)
            taken = await job.take(wait=60)
            return f"{job.prompt}|{taken.prompt}"

        about = {"sender": "U1", "sender_name": "Ada", "place": "top"}
        await talk.say("restart", **about, quotes=[{"kind": "reply", "text": "disk full"}])
        await talk.say("payments", **about, omitted=True)
        async with talk.working(handler):
            await until(lambda: any(text.endswith("x999") for text in talk.said("progress")))
            await talk.say("in staging", **about, direct=True)
            await until(talk.said)
        (reply,) = talk.said()
        assert all(words in reply for words in ("> disk full", "Ada (U1): restart", "left out", "payments|in staging"))
        last = [message for message in talk.sent if message.type == "progress"][-1]
        assert (last.draft, last.activity, last.text[0]) == (True, "thinking", "…")
        assert talk.client.actions.count("draft") < 100

    async def what_the_handler_never_got_or_gives_back_runs_next(talk):
        async def handler(job):
            if job.text != "first":
                return job.text
            await talk.say("given back", "c2")
            (message,) = await job.take(wait=60)
            talk.client.lets_through.clear()
            await talk.say("never got", "c2")
            taking = asyncio.create_task(job.take(wait=60))
            await talk.client.withheld.wait()
            taking.cancel()
            talk.client.lets_through.set()
            return Reply("done", unread=[message["turn_id"]])

        await talk.say("first", "c2")
        async with talk.working(handler):
            await until(lambda: "never got" in "".join(talk.said(conversation="c2")))
        assert "\n".join(talk.said(conversation="c2")) == "done\ngiven back\nnever got"

    async def a_choice_is_answered_and_a_stop_is_heard(talk):
        stops = []

        async def handler(job):
            return Question(f"After {job.text}?", handle=job.text, choices=["Tea", "Coffee"], only_choices=True)

        async def on_stopped(stopped):
            stops.append((stopped.turn_id, stopped.handle))

        turn = await talk.say("lunch", "c3")
        async with talk.working(handler, on_stopped=on_stopped):
            await until(lambda: talk.said("question", "c3"))
            await talk.say("2", "c3")
            await until(lambda: len(talk.said("question", "c3")) == 2)
            await talk.say("/stop", "c3")
            await until(lambda: "done" in talk.client.actions)
        assert stops == [(turn, "Coffee")]
        assert [message.choices for message in talk.sent if message.type == "question"] == [["Tea", "Coffee"]] * 2

    async def a_stop_that_overtakes_the_question_is_heard_too(talk):
        stops = []

        async def handler(job):
            await talk.say("/stop", "c5")
            return Question("Sure?", handle="waiting")

        async def on_stopped(stopped):
            stops.append(stopped.handle)

        await talk.say("go", "c5")
        async with talk.working(handler, on_stopped=on_stopped):
            await until(lambda: "waiting" in stops)

    async def an_expired_question_resumes_with_nothing_in_doubt(talk):
        async def handler(job):
            if job.mode == "resume":
                return f"went on with {len(await job.take())} to read"
            await talk.say("more", "c4")
            await job.take(wait=60)
            return Question("Sure?", handle=1, expires_in=1)

        await talk.say("go", "c4")
        async with talk.working(handler):
            await until(lambda: talk.said(conversation="c4"))
        assert talk.said(conversation="c4") == ["went on with 0 to read"]

    converse(
        a_burst_and_a_correction_get_one_streamed_reply,
        what_the_handler_never_got_or_gives_back_runs_next,
        a_choice_is_answered_and_a_stop_is_heard,
        a_stop_that_overtakes_the_question_is_heard_too,
        an_expired_question_resumes_with_nothing_in_doubt,
    )


def test_a_resumed_job_neither_loses_nor_repeats_what_it_had_taken(converse):
    async def scene(talk):
        chats, took = ("looks", "gives back", "never looks"), []

        async def before(job):
            await job.keep("task")
            for text in ("one", "two"):
                await talk.say(text, job.conversation)
                took.extend(await job.take(wait=60))
            await asyncio.Event().wait()

        async def after(job):
            if job.mode == "run" or job.conversation == "never looks":
                return job.text
            earlier = await job.take()
            if job.conversation == "gives back":
                return Reply("done", unread=[earlier[-1]["turn_id"]])
            await talk.say("three", job.conversation)
            later = await job.take(wait=60)
            return f"{earlier.prompt} {earlier.again}, {later.prompt} {later.again}"

        for chat in chats:
            await talk.say("go", chat)
        async with talk.working(before):
            await until(lambda: len(took) == 6)
        async with talk.working(after):
            await until(lambda: sum(message.type == "reply" and message.final for message in talk.sent) == 4)
        assert [talk.said(conversation=chat) for chat in chats] == [
            ["one\ntwo True, three False"],
            ["done", "two"],
            [MAYBE_MISSED, "go"],
        ]
        assert (await talk.client.call("GET", "/turns?state=accepted"))["items"] == []

    converse(scene)


def test_an_adapter_goes_on_after_the_result_of_a_replaced_draft_is_not_found():
    class Service(Client):
        async def claim(self, path, body):
            if len(results) == 2:
                stop.set()
                await asyncio.Event().wait()
            data = dict.fromkeys(Outgoing.__dataclass_fields__)
            return [{"id": "a", "data": data}]

        async def call(self, method, path, body=None):
            if path.endswith("/result"):
                results.append(body["outcome"])
                raise Refused(404, "not_found", "no such attempt")
            return {"expires_in": 30}

    results, stop = [], asyncio.Event()
    asyncio.run(deliver(Service("", ""), "talk", lambda _: asyncio.sleep(0), concurrency=1, stop=stop))
    assert results == ["sent", "sent"]


def test_a_job_with_steps_goes_on_after_its_worker_is_lost(converse):
    async def scene(talk):
        charges, lost = [], asyncio.Event()

        async def charge():
            charges.append(1)
            return "receipt-1"

        async def handler(job):
            await job.emit("One moment", key="hello")
            receipt = await job.step("charge", charge)
            with pytest.raises(ValueError, match="key of its own"):
                await job.step("charge", charge)
            if not lost.is_set():
                lost.set()
                await asyncio.Event().wait()
            return receipt

        await talk.say("buy it")
        async with talk.working(handler, defer_start=True):
            await lost.wait()
        async with talk.working(handler, defer_start=True):
            await until(lambda: len(talk.said()) == 2 or talk.said("notice"))
        assert (talk.said(), talk.said("notice"), charges) == (["One moment", "receipt-1"], [], [1])

    converse(scene)


def test_a_step_cannot_hold_what_its_replay_would_leave_out(converse):
    async def scene(talk):
        async def handler(job):
            for number, inner in enumerate([job.take, lambda: job.step("inner", list)]):
                with pytest.raises(RuntimeError, match="inside a step"):
                    await job.step(f"outer-{number}", inner, safe=True)
            await job.take()
            return await job.step("inner", lambda: "refused")

        await talk.say("buy it")
        async with talk.working(handler, defer_start=True):
            await until(lambda: talk.said() or talk.said("notice"))
        assert talk.said() == ["refused"]

    converse(scene)
