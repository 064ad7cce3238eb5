"""A model that follows a script. Each message names a job, and a job is a list of steps."""

import asyncio
import json
import re
from collections import Counter

from aiohttp import web

from tests.fakes.model import Model, completion

HOLD, UNAUTHORIZED, BROKE = "hold", "unauthorized", "broke"
LEAK = "sk-quoted-by-the-provider"
ASK = ("ask_user", {"questions": [{"question": "Which one?", "options": ["red", "blue"]}]})


class ScriptedModel(Model):
    """A step is a tool call, HOLD (until the job is in `released`) UNAUTHORIZED or BROKE. Then it says "done JOB"."""

    def __init__(self):
        super().__init__()
        self.jobs, self.holding, self.released, self.results = {}, Counter(), set(), {}
        self.seen = {}  # the messages of the latest request about each job
        self.answer = self._follow

    async def _follow(self, body, request):
        if not body.get("tools"):  # Raven choosing its skills, with a prompt that quotes the message
            return completion("[]")
        messages = body["messages"]
        asked = max(index for index, message in enumerate(messages) if message["role"] == "user")
        job = ["nothing", *re.findall(r"job:(\w+)", str(messages[asked]["content"]))][-1]
        results = self.results[job] = [one["content"] for one in messages[asked:] if one["role"] == "tool"]
        self.seen[job], tools_called = messages, 0
        for step in self.jobs.get(job, ()):
            if step == UNAUTHORIZED:
                return web.json_response({"error": {"message": f"Incorrect API key {LEAK}"}}, status=401)
            if step == BROKE:
                return web.json_response({"error": {"message": f"Your credit balance is too low {LEAK}"}}, status=402)
            if step == HOLD:
                self.holding[job] += tools_called == len(results)
                while job not in self.released and request.transport:
                    await asyncio.sleep(0.02)
            elif (tools_called := tools_called + 1) > len(results):
                function = {"name": step[0], "arguments": json.dumps(step[1])}
                call = {"id": f"call{len(self.calls)}", "type": "function", "function": function}
                return completion(None, "tool_calls", tool_calls=[call])
        return completion(f"done {job}")
