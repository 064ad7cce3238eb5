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
from tests.channels.contract.suite import check_contract, chunk_in
from tests.fakes.server import FakeServer
from tests.fakes.webhook import SECRET
from tests.harness.service import TOKEN


class Program(FakeServer):
    """Shows each event, and takes its placeholder down at the ending, as the docs tell a receiver to."""

    silent_calls = ("remove placeholder",)

    def __init__(self):
        super().__init__()
        self.chats, self.ids, self.numbers = defaultdict(list), set(), count()

    def connect(self, service):
        self.service = service

    def new_conversation(self):
        return f"c{next(self.numbers)}"

    def write(self, conversation, text):
        self.service.say(text, conversation=conversation)

    def classify(self, method, path, body):
        event = json.loads(body)
        call = "remove placeholder" if event["type"] == "clear" else chunk_in(event["data"]["text"])
        return event["data"]["conversation"], call

    def shown(self, conversation):
        return [text for _, text in self.chats[conversation]]

    def reactions(self, conversation):
        return 0

    async def handle(self, request):
        event, key = await request.json(), request.headers.get("webhook-id")
        chat = self.chats[event["data"]["conversation"]]
        if key is None or key not in self.ids:
            self.ids.add(key)
            if event["type"] != "progress":
                chat[:] = [shown for shown in chat if shown[0] != "progress"]
            if event["type"] != "clear":
                chat.append((event["type"], event["data"]["text"]))
        return web.Response()


class Webhook(Program):
    policy, chunk_length, calls = "repeat", 100, ("placeholder", "chunk 1")

    def config(self, url):
        keys = f'kind = "webhook"\nagent = "assistant"\nurl = "{url}"\nsecret = "{SECRET}"'
        return f"[channels.shop]\n{keys}\nplaceholder_after_seconds = 0"


class Pull(Program):
    """Its adapter makes the calls, so here it is the adapter that dies around them, as well as the worker."""

    policy, chunk_length, calls = "mark", 100, ("placeholder", "chunk 1", "chunk 2", "chunk 3")

    def config(self, url):
        self.gate_url = url
        return '[channels.shop]\nkind = "pull"\nagent = "assistant"\nmax_length = 160\nplaceholder_after_seconds = 0'

    def connect(self, service):
        super().connect(service)
        self.adapter = subprocess.Popen([sys.executable, "-m", __name__, service.url, self.gate_url], env=service.env)

    def crash(self):
        self.adapter.kill()
        self.adapter.wait()
        self.connect(self.service)

    def __exit__(self, *details):
        self.adapter.kill()
        self.adapter.wait()
        super().__exit__(*details)


@pytest.mark.parametrize("kind", [Webhook, Pull])
def test_a_kill_around_any_call_leaves_the_whole_answer_and_nothing_else(kind, make_service):
    with kind() as platform:
        check_contract(platform, make_service)


async def adapt(service_url, platform_url):
    async def send(message):
        event = {"type": message.type, "data": {"conversation": message.conversation, "text": message.text}}
        async with aiohttp.request("POST", platform_url, json=event, raise_for_status=True):
            pass

    async with Client(service_url, TOKEN) as client:
        await deliver(client, "shop", send, concurrency=32)


if __name__ == "__main__":
    asyncio.run(adapt(*sys.argv[1:]))
