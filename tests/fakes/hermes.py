"""hermes's runs API, with its traps: a stream is given once, and a decision goes to the oldest pending request."""

import asyncio
import json
import time
import uuid

from aiohttp import web

from tests.fakes.model import open_stream
from tests.fakes.server import FakeServer

KEY = "key-of-the-stand-in"


class Run:
    def __init__(self, body):
        self.body, self.id, self.status = body, f"run_{uuid.uuid4().hex}", {"status": "running"}
        self.events, self.streamed, self.pending, self.task = asyncio.Queue(), False, [], None

    def send(self, event, **fields):
        self.events.put_nowait({"event": event, **fields})

    def cut_stream(self):
        self.events.put_nowait(None)

    def request(self, command, **fields):
        """A future for the decision. Cancelling it is hermes's timeout, which says nothing."""
        self.pending.append(decision := asyncio.get_running_loop().create_future())
        self.status = {"status": "waiting_for_approval", "updated_at": time.time()}
        self.send("approval.request", **{"command": command, "timestamp": time.time()} | fields)
        return decision

    def end(self, status, **fields):
        self.status = {"status": status, **fields}
        self.send(f"run.{status}", **fields)
        self.cut_stream()


class FakeHermes(FakeServer):
    """Set `script` to `async def (run)`, which returns the output.

    Set `front` to `async def (request, forward)`, which returns a response, or None for the usual one.
    """

    def __init__(self):
        super().__init__()
        self.key, self.script, self.front = KEY, None, None
        self.runs, self.sessions, self.decisions, self.opened = [], {}, [], set()
        self.forgotten = False

    async def gate(self, name):
        while name not in self.opened:
            await asyncio.sleep(0.01)

    async def handle(self, request):
        response = await self.front(request, lambda: self._answer(request)) if self.front else None
        return await self._answer(request) if response is None else response

    async def _answer(self, request):
        path = request.path.strip("/").split("/")
        if path == ["health"]:
            return web.json_response({"status": "ok"})
        if request.headers.get("Authorization") != f"Bearer {self.key}":
            return web.Response(status=401)
        match path:
            case ["v1", "runs"]:
                self.runs.append(run := Run(await request.json()))
                run.task = asyncio.create_task(self._work(run))
                return web.json_response({"run_id": run.id}, status=202)
            case ["api", "sessions", name, "messages"] if name in self.sessions:
                return web.json_response({"data": [{"id": n} | one for n, one in enumerate(self.sessions[name], 1)]})
            case ["v1", "runs", run_id, *rest] if not self.forgotten:
                for run in (run for run in self.runs if run.id == run_id):
                    return await self._about(run, rest, request)
        return web.Response(status=404)

    async def _about(self, run, rest, request):
        match rest:
            case []:
                return web.json_response(run.status)
            case ["events"] if not run.streamed:
                run.streamed, response = True, await open_stream(request)
                while event := await run.events.get():
                    await response.write(f"data: {json.dumps(event)}\n\n".encode())
                return response
            case ["approval"]:
                self.decisions.append(choice := (await request.json())["choice"])
                if not (oldest := next((one for one in run.pending if not one.done()), None)):
                    return web.Response(status=409)
                oldest.set_result(choice)
                run.status = {"status": "running"}
                run.send("approval.responded")
                return web.json_response({})
            case ["stop"] if run.task.cancel():
                run.end("cancelled")
                return web.json_response({"status": "stopping"})
        return web.Response(status=404)

    async def _work(self, run):
        session = self.sessions.setdefault(run.body["session_id"], [])
        session.append({"role": "user", "content": run.body["input"]})
        try:
            output = await self.script(run) if self.script else f"re: {run.body['input']}"
        except RuntimeError as error:
            return run.end("failed", error=str(error))
        session.append({"role": "assistant", "content": output, "finish_reason": "stop"})
        return run.end("completed", output=output)

    def down(self):
        self.call(self._abandon())
        super().down()

    async def _abandon(self):
        for run in self.runs:
            run.task.cancel()
            run.cut_stream()
        await asyncio.gather(*(run.task for run in self.runs), return_exceptions=True)
