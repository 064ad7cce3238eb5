"""A model for real agents to think with. It does what the message that it is answering scripts:

    service.say(say("Looking.") + call("terminal", command="ls") + wait("gate") + say("Done."))

Each `call` ends one response. The agent runs the tool and asks again, and the script goes on from there.
"""

import asyncio
import json
import re
import uuid

from aiohttp import web

from tests.fakes.model import DONE, completion, event, open_stream
from tests.fakes.server import FakeServer

_STEP = re.compile(r'DO(?=\{"do": )')


def _step(do, **fields):
    return f"DO{json.dumps({'do': do, **fields})} "


def call(tool, /, **arguments):
    return _step("call", tool=tool, arguments=arguments)


def say(text, pause=0.0):
    """Stream `text` word by word, `pause` seconds apart. `$RESULT` stands for what the latest tool returned."""
    return _step("say", text=text, pause=pause)


def wait(gate):
    """Send nothing more until the test calls `open(gate)`. Meanwhile the gate is in `reached`."""
    return _step("wait", gate=gate)


def fail(status, text="the model broke"):
    """Answer this request, and each repeat of it, with an HTTP error."""
    return _step("fail", status=status, text=text)


def text_of(message):
    content = message.get("content") or ""
    return content if isinstance(content, str) else "\n".join(part.get("text", "") for part in content)


def _script(message):
    text = text_of(message) if message["role"] == "user" else ""
    return [json.JSONDecoder().raw_decode(text, found.end())[0] for found in _STEP.finditer(text)]


def _next_steps(messages):
    """What is left of the latest script that has had no final answer, up to its next call."""
    called = 0
    for message in reversed(messages):
        if message["role"] == "assistant" and not message.get("tool_calls"):
            break
        called += message["role"] == "tool"
        if script := _script(message):
            responses = [[]]
            for step in script:
                responses[-1].append(step)
                if step["do"] == "call":
                    responses.append([])
            steps = responses[min(called, len(responses) - 1)]
            speaks = any(step["do"] in ("say", "call") for step in steps)
            return steps if speaks else [*steps, {"do": "say", "text": "Done.", "pause": 0}]
    asked = next(text_of(message) for message in reversed(messages) if message["role"] == "user")
    return [{"do": "say", "text": f"re: {asked}", "pause": 0}]


class ToolModel(FakeServer):
    """Its base URL is `url + "/v1"`. With no script it answers "re: " and the message; a script ends with "Done."."""

    def __init__(self):
        super().__init__()
        self.requests = []  # the bodies that offered tools
        self.asides = []  # the others, which ask for titles, summaries and the like, and follow no script
        self.reached, self._opened = set(), set()

    def open(self, gate):
        self._opened.add(gate)

    def asked(self, words):
        """The messages of each request in which a user said `words`."""
        conversations = [request["messages"] for request in self.requests]
        return [each for each in conversations if any(m["role"] == "user" and words in text_of(m) for m in each)]

    async def handle(self, request):
        if (request.method, request.path) != ("POST", "/v1/chat/completions"):
            return web.Response(status=404)
        body = await request.json()
        if not body.get("tools"):
            self.asides.append(body)
            if not body.get("stream"):
                return completion("An aside.")
            return await self._stream(request, [{"do": "say", "text": "An aside.", "pause": 0}], "")
        self.requests.append(body)
        steps = _next_steps(body["messages"])
        if failure := next((step for step in steps if step["do"] == "fail"), None):
            return web.json_response({"error": {"message": failure["text"]}}, status=failure["status"])
        results = [text_of(message) for message in body["messages"] if message["role"] == "tool"]
        return await self._stream(request, steps, results[-1] if results else "")

    async def _stream(self, request, steps, result):
        response = await open_stream(request)
        try:
            await response.write(event(role="assistant"))
            for step in steps:
                if step["do"] == "wait":
                    self.reached.add(step["gate"])
                    while step["gate"] not in self._opened and request.transport:
                        await asyncio.sleep(0.02)
                elif step["do"] == "say":
                    for word in re.findall(r"\s*\S+|\s+", step["text"].replace("$RESULT", result)):
                        await response.write(event(word))
                        await asyncio.sleep(step["pause"])
                else:
                    function = {"name": step["tool"], "arguments": json.dumps(step["arguments"])}
                    tool_call = {"index": 0, "id": f"call{uuid.uuid4().hex[:20]}", "type": "function"}
                    await response.write(event(tool_calls=[tool_call | {"function": function}]))
            await response.write(event(finish_reason="tool_calls" if steps[-1]["do"] == "call" else "stop") + DONE)
        except ConnectionError:  # the agent was stopped or killed
            pass
        return response
