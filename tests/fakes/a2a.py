"""The official a2a-sdk server with a scripted agent, behind a front that can lose requests and answers."""

import asyncio
import threading

import httpx
from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from a2a.types import AgentCard, AgentInterface, Part, Task, TaskState, TaskStatus
from aiohttp import web
from starlette.applications import Starlette

from tests.fakes.server import FakeServer


class Agent(FakeServer, AgentExecutor):
    """Set `front` to `async def (call, request, forward)`, returning a response, or None to forward the call."""

    def __init__(self):
        super().__init__()
        self.heard, self.contexts, self.cancelled, self.finished, self.methods = [], [], [], [], []
        self.go = threading.Event()  # "slow" messages wait for it
        self.front = self.card = None
        self.forget()

    def forget(self):
        """Lose every task, as a restart with the memory store does."""
        # Cards often name the address that the server sees, not the one that its callers use.
        way = AgentInterface(url="http://127.0.0.1:9/rpc", protocol_binding="JSONRPC", protocol_version="1.0")
        card = AgentCard(name="agent", description="scripted", version="1", supported_interfaces=[way])
        handler = DefaultRequestHandler(self, InMemoryTaskStore(), card)
        self.app = Starlette(routes=[*create_agent_card_routes(card), *create_jsonrpc_routes(handler, "/rpc")])

    def __exit__(self, *details):
        self.down()
        self.call(self._stop_tasks())
        super().__exit__(*details)

    async def _stop_tasks(self):
        if tasks := asyncio.all_tasks() - {asyncio.current_task()}:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks, timeout=1)

    async def handle(self, request):
        body = await request.read()

        async def forward():
            async with httpx.AsyncClient(transport=httpx.ASGITransport(self.app), base_url=self.url) as sdk:
                answer = await sdk.request(request.method, request.path, content=body, headers=dict(request.headers))
            return web.Response(status=answer.status_code, body=answer.content, content_type="application/json")

        if request.method != "POST":
            return web.json_response(self.card) if self.card else await forward()
        call = await request.json()
        response = await self.front(call, request, forward) if self.front else None
        response = await forward() if response is None else response
        self.methods.append(call["method"])
        return response

    async def execute(self, context, event_queue):
        text = context.get_user_input()
        self.heard.append(text)
        self.contexts.append(context.context_id)
        task = TaskUpdater(event_queue, context.task_id, context.context_id)
        if text == "no task":
            return await event_queue.enqueue_event(task.new_agent_message([Part(text="at once")]))
        if not context.current_task:
            status = TaskStatus(state=TaskState.TASK_STATE_SUBMITTED)
            new = Task(id=context.task_id, context_id=context.context_id, status=status, history=[context.message])
            await event_queue.enqueue_event(new)
        elif text != "send":  # an update that leaves the task waiting for input, with the answer already taken
            await task.add_artifact([Part(text="noted")])
        if text == "report":
            return await self._report(task)
        if text.startswith("slow"):
            await self._await_go()
        if text == "draft":
            await task.add_artifact([Part(text="the draft")])
            return await task.requires_input(task.new_agent_message([Part(text="Send it?")]))
        if text == "send":
            return await task.complete(task.new_agent_message([Part(text="Sent.")]))
        if text == "mumble":
            await task.start_work(task.new_agent_message([Part(text="It is 42.")]))
            return await task.complete()
        if text == "pay":
            await task.requires_auth(task.new_agent_message([Part(text="Approve at the link.")]))
            await self._await_go()
        if text.startswith("ask") or text.endswith(": ask"):
            return await task.requires_input(task.new_agent_message([Part(text="Sure?")]))
        if text == "chart":
            await task.add_artifact([Part(raw=bytes(range(256)) * 100, filename="chart.png")])
            return await task.requires_input(task.new_agent_message([Part(text="Send it?")]))
        if text == "fail":
            return await task.failed()
        files = [part for part in context.message.parts if part.url or part.HasField("raw")]
        await task.add_artifact([Part(text="x" * 2**21 if text == "huge" else f"did {text}"), *files])
        await task.complete()
        self.finished.append(text)

    async def _report(self, task):
        """Goes one step further at each `go`."""
        await task.start_work(task.new_agent_message([Part(text="Reading\nthe logs")]))
        for number, piece in enumerate(["All ", "is ", "well."]):
            await self._await_go()
            self.go.clear()
            await task.add_artifact([Part(text=piece)], "report", append=number > 0)
            await task.start_work()
        await task.complete()

    async def _await_go(self):
        while not self.go.is_set():
            await asyncio.sleep(0.02)

    async def cancel(self, context, event_queue):
        self.cancelled.append(context.task_id)
        await TaskUpdater(event_queue, context.task_id, context.context_id).cancel()
