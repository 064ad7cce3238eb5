"""A chat-completions server that records every request."""

from aiohttp import web

from tests.fakes.server import FakeServer


def completion(content, finish_reason="stop", **message):
    choice = {"message": {"role": "assistant", "content": content, **message}, "finish_reason": finish_reason}
    return web.json_response({"choices": [choice]})


class Model(FakeServer):
    """Answers "re: " and the last message. Set `answer` to `async def (body, request)` for any other response."""

    def __init__(self):
        super().__init__()
        self.calls = []  # every body, each with its `headers`
        self.answer = None

    def config(self, name="assistant", extra=""):
        return f'[agents.{name}]\nkind = "openai"\nurl = "{self.url}/v1"\nmodel = "tiny"\n{extra}\n'

    def prompts(self):
        return [[message["content"] for message in call["messages"]] for call in self.calls]

    async def handle(self, request):
        if (request.method, request.path) != ("POST", "/v1/chat/completions"):
            return web.Response(status=404)
        body = await request.json()
        self.calls.append(body | {"headers": request.headers})
        response = await self.answer(body, request) if self.answer else None
        return completion(f"re: {body['messages'][-1]['content']}") if response is None else response
