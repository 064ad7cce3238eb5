"""A worker in this process, with a proxy before Synapse that can fail its calls."""

import asyncio

from aiohttp import web

from outbox.models import Channel, DeliveryRecord
from raven_reliability.worker.loop import Loop
from tests.channels.contract.gate import Gate
from tests.harness.synapse import channel_table
from tests.harness.waiting import until


def error(status, errcode=None, **fields):
    return lambda: web.json_response({"errcode": errcode, **fields} if errcode else "", status=status)


class Rig(Gate):
    def __init__(self, synapse, configure):
        self.server = synapse
        super().__init__(self.server)
        self.bot, self.person = self.server.register("bot"), self.server.register("person")
        self._configure, self.loop, self.faults, self.puts = configure, None, [], []

    def __exit__(self, *details):
        self.stop()
        self.down()
        self.call(self._end_long_polls())
        super().__exit__(*details)

    async def _end_long_polls(self):
        polls = asyncio.all_tasks() - {asyncio.current_task()}
        for poll in polls:
            poll.cancel()
        await asyncio.gather(*polls, return_exceptions=True)

    def configure(self, *also_allowed, agent='kind = "echo"', extra="placeholder_after_seconds = 600", named=True):
        """Unless the person is `named`, everyone is allowed."""
        table = channel_table(self.bot, self.person if named else "*", *also_allowed, url=self.url, extra=extra)
        return self._configure(f"[agents.assistant]\n{agent}\n{table}").channels["shop"]

    def start(self, *also_allowed, **options):
        self.configure(*also_allowed, **options)
        self.loop = Loop()
        self.until(Channel.objects.filter(cursor__account=self.bot.id).exists)
        return self

    def stop(self):
        if self.loop:
            self.loop.drain(0)
        self.loop = None
        return self

    def until(self, condition):
        return until(lambda: (self.loop.step(0.01), condition())[1])

    def settle(self):
        self.until(lambda: set(DeliveryRecord.objects.values_list("state", flat=True)) == {"delivered"})

    def seen(self, room):
        """The bot's messages as the person sees them now, a placeholder or a draft among them."""
        return self.person.sees(room, self.bot)

    def drafts(self, room):
        """Every text that was ever edited into a placeholder."""
        contents = [event["content"] for event in self.person.events(room, self.bot)]
        return [content["m.new_content"]["body"] for content in contents if "m.new_content" in content]

    def fail(self, words, answer, times=1, applied=False):
        """Answer so to calls whose path or body has these words, after passing them on if `applied`."""
        self.faults += [(words, answer, applied)] * times

    async def handle(self, request):
        body = await request.read()
        if request.method == "PUT":
            self.puts.append(request.path)
        for fault in list(self.faults):
            words, answer, applied = fault
            if words in request.path or words.encode() in body:
                self.faults.remove(fault)
                if applied:
                    await self._forward(request, body)
                return answer()
        return await self._forward(request, body)
