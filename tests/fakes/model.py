"""A chat-completions server that records every request."""

import json
import re

from aiohttp import web

from tests.fakes.server import FakeServer


def completion(content, finish_reason="stop", **message):
    choice = {"message": {"role": "assistant", "content": content, **message}, "finish_reason": finish_reason}
    return web.json_response({"choices": [choice]})


def event(content=None, finish_reason=None, **delta):
    chunk = {"choices": [{"index": 0, "delta": {"content": content, **delta}, "finish_reason": finish_reason}]}
    return f"data: {json.dumps(chunk)}\n\n".encode()


DONE = b"data: [DONE]\n\n"
ENDING = event(finish_reason="stop") + DONE


async def open_stream(request):
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    await response.prepare(request)
    return response


def streamed(*events):
    return web.Response(body=b"".join(events), content_type="text/event-stream")


class Model(FakeServer):
    """Answers "re: " and the last message, as a stream if asked to.

    Set `answer` to `async def (body, request)` for any other response.
    """

    def __init__(self, models=(), key=None):
        super().__init__()
        self.models, self.key = models, key
        self.calls = []  # every body, each with its `headers`
        self.answer = None

    def config(self, name="assistant", extra=""):
        return f'[agents.{name}]\nkind = "openai"\nurl = "{self.url}/v1"\nmodel = "tiny"\n{extra}\n'

    def prompts(self):
        return [[message["content"] for message in call["messages"]] for call in self.calls]

    async def handle(self, request):
        if self.key and request.headers.get("Authorization") != f"Bearer {self.key}":
            return web.Response(status=401)
        if self.models and request.path == "/v1/models":
            return web.json_response({"data": [{"id": name} for name in self.models]})
        if (request.method, request.path) != ("POST", "/v1/chat/completions"):
            return web.Response(status=404)
        body = await request.json()
        self.calls.append(body | {"headers": request.headers})
        response = await self.answer(body, request) if self.answer else None
        if response is not None:
            return response
        text = f"re: {body['messages'][-1]['content']}"
        return (
            streamed(*map(event, re.findall(r"(?s).{1,64}", text)), ENDING) if body.get("stream") else completion(text)
        )
