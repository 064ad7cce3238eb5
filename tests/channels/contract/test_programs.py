"""The contract, for the kinds whose other end is a user's program."""

import asyncio
import json
import subprocess
import sys
from collections import defaultdict
from itertools import count

import aiohttp
import pytest
from aiohttp import web

from raven_reliability.client import Client, deliver
from tests.channels.contract.suite import call_with, check_contract
from tests.channels.contract.talk import check_talk
from tests.fakes.server import FakeServer
from tests.fakes.webhook import SECRET
from tests.harness.service import TOKEN


class Program(FakeServer):
    """Shows each event, and takes a turn's placeholder down at its next event, as the docs tell a receiver to."""

    silent_calls = ("remove placeholder",)
    talk_calls = ("draft", "question")

    def __init__(self):
        super().__init__()
        self.chats, self.ids, self.numbers = defaultdict(list), set(), count()

    def table(self, keys, delay):
        talks = 'while_busy = "steer"\ndrafts = true' if delay else ""
        return f'[channels.shop]\nagent = "assistant"\nplaceholder_after_seconds = {delay}\n{talks}\n{keys}'

    def connect(self, service):
        self.service = service

    def new_conversation(self):
        return f"c{next(self.numbers)}"

    def write(self, conversation, text):
        self.service.say(text, conversation=conversation)

    def classify(self, method, path, body):
        event = json.loads(body)
        call = "remove placeholder" if event["type"] == "clear" else call_with(event["data"]["text"])
        return event["data"]["conversation"], call

    def shown(self, conversation):
        return [text for _, _, text in self.chats[conversation]]

    def reactions(self, conversation):
        return 0

    async def handle(self, request):
        event, key = await request.json(), request.headers.get("webhook-id")
        chat = self.chats[event["data"]["conversation"]]
        if key is None or key not in self.ids:
            self.ids.add(key)
            turn_id = event["data"]["turn_id"]
            chat[:] = [shown for shown in chat if shown[:2] != ("progress", turn_id)]
            if event["type"] != "clear":
                chat.append((event["type"], turn_id, event["data"]["text"]))
        return web.Response()


class Webhook(Program):
    policy, chunk_length, calls = "repeat", 100, ("placeholder", "chunk 1")

    def config(self, url, delay=0):
        return self.table(f'kind = "webhook"\nurl = "{url}"\nsecret = "{SECRET}"', delay)


class Pull(Program):
    """Its adapter makes the calls, so here it is the adapter that dies around them, as well as the worker."""

    policy, chunk_length, calls = "mark", 100, ("placeholder", "chunk 1", "chunk 2", "chunk 3")
    adapter = None

    def config(self, url, delay=0):
        self.gate_url = url
        return self.table('kind = "pull"\nmax_length = 160', delay)

    def connect(self, service):
        super().connect(service)
        command = [sys.executable, "-m", __name__, service.url, self.gate_url]
        self.adapter = self.adapter or subprocess.Popen(command, env=service.env)

    def crash(self):
        self.adapter.kill()
        self.adapter.wait()
        self.adapter = None
        self.connect(self.service)

    def __exit__(self, *details):
        self.adapter.kill()
        self.adapter.wait()
        super().__exit__(*details)


@pytest.mark.parametrize("kind", [Webhook, Pull])
def test_a_kill_around_any_call_leaves_the_whole_answer_and_nothing_else(kind, make_service):
    with kind() as platform:
        check_contract(platform, make_service)


@pytest.mark.parametrize("kind", [Webhook, Pull])
def test_a_kill_in_mid_conversation_leaves_one_whole_answer_for_each_run(kind, make_service):
    with kind() as platform:
        check_talk(platform, make_service)


async def adapt(service_url, platform_url):
    async def send(message):
        data = {"conversation": message.conversation, "turn_id": message.turn_id, "text": message.text}
        event = {"type": message.type, "data": data}
        async with aiohttp.request("POST", platform_url, json=event, raise_for_status=True):
            pass

    async with Client(service_url, TOKEN) as client:
        await deliver(client, "shop", send, concurrency=32)


if __name__ == "__main__":
    asyncio.run(adapt(*sys.argv[1:]))
