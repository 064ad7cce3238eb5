"""Submit a task, or find it again, and follow it to its end.

The handle holds our latest `message` id, the `context`, the `task` once known, digests of the question `asked`,
and digests of the artifacts and messages that have been `shown`.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

from django.conf import settings
from pydantic import ValidationError

from outbox.base.backoff import Backoff
from outbox.base.content import Attached
from outbox.ids import digest, new_id
from raven_reliability.agents.a2a import parts, progress, wire
from raven_reliability.agents.a2a.wire import Fault, Server, Task, Unavailable, Unsent
from turns.runners.base import (
    Failure,
    Interrupted,
    NotSent,
    Question,
    Reply,
    Result,
    Run,
)
from turns.runners.spool import Spool, within_limit
from turns.runners.verbs import Emit, Line, Renew, Start

Found = TypeVar("Found")

BETWEEN_POLLS = Backoff(0.05, 2)
SEARCH_WAITS = (0, 0.5, 1.5)  # a send whose answer was lost may still be on its way into the task store
PAGE_SIZE, MAX_PAGES, HISTORY_LENGTH = 20, 50, 1000
MAX_DIGESTS = 500  # they must fit in a handle
ENDINGS = {"FAILED": "agent_failed", "REJECTED": "agent_rejected", "CANCELED": "agent_cancelled"}


@dataclass(repr=False)
class Work:
    """What one lease does about a task."""

    server: Server
    run: Run
    line: Line
    handle: dict[str, Any]
    spool: Spool
    started: bool = False
    heard: list[wire.Message] = field(default_factory=list)  # for a server that keeps no history

    async def begin(self) -> Result:
        try:
            await self.server.endpoint()
        except Unavailable as fault:
            return NotSent(fault.code, fault.retry_after)
        try:
            sent = await self._submit()
        except Unsent as fault:
            return NotSent(fault.code, fault.retry_after)
        except Unavailable:
            return await self._search()
        except Fault:
            # A task that ended while its question waited refuses the answer, and still has its result.
            if self.handle.get("task") and (result := await self._result(await self._patiently(self._get))):
                return result
            raise
        if sent.task:
            return await self._adopt(sent.task)
        if not sent.message:
            return Failure("bad_answer")
        await self._store(context=sent.message.context_id or self.handle["context"])
        return Reply(*await self._words([sent.message]))

    async def resume(self) -> Result:
        return await (self._follow(await self._patiently(self._get)) if self.handle.get("task") else self._search())

    async def _submit(self) -> wire.Sent:
        if self.handle.get("task"):
            return await self._send(self.handle["context"])
        # A server may refuse a context that it did not make, or has forgotten. With none, it makes one.
        try:
            return await self._send((self.run.earlier_handle or {}).get("context") or self.run.session)
        except Fault as fault:
            if fault.code != wire.INVALID_PARAMS:
                raise
        return await self._send("")

    async def _send(self, context: str) -> wire.Sent:
        starts_over = not self.handle.get("task")
        with_bytes = parts.of_run(self.run, self.line.files, starts_over=starts_over)
        try:
            return await self._send_parts(context, with_bytes)
        except Fault as fault:
            if fault.code not in wire.FILES_REFUSED or not any("raw" in part for part in with_bytes):
                raise
        return await self._send_parts(context, parts.of_run(self.run, None, starts_over=starts_over))

    async def _send_parts(self, context: str, content: list[dict[str, Any]]) -> wire.Sent:
        await self._store(message=new_id(), context=context)  # first, so that a crash leaves something to search for
        message = {"messageId": self.handle["message"], "role": "ROLE_USER", "parts": content}
        message |= _present(contextId=context, taskId=self.handle.get("task"))
        params = {"message": message, "configuration": {"returnImmediately": True, "historyLength": 0}}
        # No timeout but the deadline: an agent that makes no task answers only when it has finished.
        return await self.server.call("SendMessage", params, wire.Sent, seconds=None, spool=self.spool)

    async def _search(self) -> Result:
        """We do not know whether the message arrived."""
        for wait in SEARCH_WAITS[: 1 if self.run.last_look else None]:
            await asyncio.sleep(wait)
            if task := await self._patiently(self._trace):
                return await self._adopt(task)
        return Failure("deadline") if self.run.last_look else Interrupted("send_unconfirmed")

    async def _trace(self) -> Task | None:
        if self.handle.get("task"):
            task = await self._get(HISTORY_LENGTH)
            return task if task.holds(self.handle["message"]) or not self._still_asks(task) else None
        try:
            found = await find_task(self.server, self.handle)
        except Unavailable:
            raise
        except Fault:  # this server cannot list its tasks
            return None
        return found and await self.server.call("GetTask", {"id": found.id, "historyLength": 0}, Task, spool=self.spool)

    async def _adopt(self, task: Task) -> Result:
        await self._store(task=task.id, context=task.context_id or self.handle["context"])
        return await self._follow(task)

    async def _follow(self, task: Task) -> Result:
        began, drafted = time.monotonic(), progress.NOTHING
        while not (result := await self._result(task)):
            if self.run.shows_drafts:
                draft = progress.draft_of(task.status, self._unshown(task.artifacts))
                if draft != drafted:
                    await self.line(drafted := draft)
            await self._pause(began)
            task = await self._patiently(self._get)
        return result

    async def _result(self, task: Task) -> Result | None:
        state, said = task.status.state.removeprefix("TASK_STATE_"), task.status.message
        news = self._unshown([*task.artifacts, *([said] if said else [])])
        if state == "COMPLETED":
            return Reply(*await self._words(news or await self._said_on_the_way()))
        if self._still_asks(task):
            return None
        if state == "INPUT_REQUIRED":
            digests = {"asked": [digest(said.message_id if said else ""), task.status.timestamp]}
            # What it made so far goes with the question, which is often about just that.
            asked = news if said in news else [*news, *([said] if said else [])]
            text, files = await self._words(asked or task.artifacts)
            return Question(
                text or ("?" if files else ""), files, handle=self.handle | digests | self._shown(task.artifacts)
            )
        if state == "AUTH_REQUIRED":
            await self._pass_on_request(said)
        elif state == "WORKING" and said and said not in self.heard:
            self.heard.append(said)
        return Failure(ENDINGS[state]) if state in ENDINGS else None

    async def _pass_on_request(self, said: wire.Message | None) -> None:
        """Authorization is given elsewhere, such as by a link, and the task then goes on with no word from us."""
        request = said or wire.Message()
        if request.content_digest not in self.handle.get("shown", []):
            text, files = await self._words([request])
            try:
                emit = Emit(key=request.content_digest, text=text or settings.NOTICES.authorize, attachments=files)
            except ValidationError:
                raise Fault("bad_answer") from None
            await self.line(emit)
            await self._store(**self._shown([request]))

    async def _said_on_the_way(self) -> list[wire.Artifact]:
        """Some agents give their answer only in WORKING messages."""
        history = (await self._patiently(partial(self._get, HISTORY_LENGTH))).history
        ours = max((place for place, message in enumerate(history) if message.role == "ROLE_USER"), default=-1)
        return self._unshown(history[ours + 1 :] or self.heard)

    async def _words(self, pieces: Sequence[wire.Artifact]) -> tuple[str, list[Attached]]:
        text, files = wire.words(pieces)
        return text, [await self._stored(file) if "raw" in file else file for file in within_limit(files)]

    async def _stored(self, file: Attached) -> Attached:
        return await self.spool.store(self.line.files, file.get("name", ""), file.get("type", ""), file["raw"])

    def _unshown(self, pieces: Sequence[wire.Artifact]) -> list[wire.Artifact]:
        """Those with something new to say. A closing message often repeats an artifact."""
        shown, asked = self.handle.get("shown", []), self.handle.get("asked", [])
        new = {
            str(words): piece
            for piece in pieces
            if any(words := wire.words([piece]))
            and piece.content_digest not in shown
            and not (isinstance(piece, wire.Message) and piece.message_id and digest(piece.message_id) in asked)
        }
        return list(new.values())

    def _shown(self, pieces: Sequence[wire.Artifact]) -> dict[str, list[str]]:
        return {
            "shown": list(dict.fromkeys([*self.handle.get("shown", []), *(p.content_digest for p in pieces)]))[
                -MAX_DIGESTS:
            ]
        }

    def _still_asks(self, task: Task) -> bool:
        """After an answer, the task keeps showing the old question, or state and time, until its agent resumes."""
        said = task.status.message
        content_digest = digest(said.message_id) if said and said.message_id else task.status.timestamp
        return _waits(task) and content_digest in self.handle.get("asked", [])

    async def _get(self, history_length: int = 0) -> Task:
        return await self.server.call(
            "GetTask", {"id": self.handle["task"], "historyLength": history_length}, Task, spool=self.spool
        )

    async def _patiently(self, look: Callable[[], Awaitable[Found]]) -> Found:
        """Keep trying through an outage. The worker cancels this at the deadline."""
        began = time.monotonic()
        while True:
            try:
                return await look()
            except Fault as fault:
                # A key that stopped working in mid-task may be restored, and the task keeps running meanwhile.
                if not (isinstance(fault, Unavailable) or fault.code in wire.KEY_REFUSED):
                    raise
                await self._pause(began, fault.retry_after or 0)

    async def _pause(self, began: float, at_least: float = 0) -> None:
        if self.run.last_look:
            raise Fault("deadline")
        await asyncio.sleep(max(BETWEEN_POLLS.after_seconds(time.monotonic() - began), at_least))

    async def _store(self, **changes: Any) -> None:
        self.handle = self.handle | changes
        await self.line(Renew(handle=self.handle) if self.started else Start(handle=self.handle))
        self.started = True


async def find_task(server: Server, handle: dict[str, Any]) -> Task | None:
    params, token = {"pageSize": PAGE_SIZE, "historyLength": HISTORY_LENGTH}, ""
    for _ in range(MAX_PAGES):
        page = await server.call(
            "ListTasks", params | _present(contextId=handle["context"], pageToken=token), wire.Page
        )
        found = next((task for task in page.tasks if task.holds(handle["message"])), None)
        if found or not (token := page.next_page_token):
            return found
    return None


def _waits(task: Task) -> bool:
    return task.status.state in ("TASK_STATE_INPUT_REQUIRED", "TASK_STATE_AUTH_REQUIRED")


def _present(**fields: str | None) -> dict[str, str]:
    return {key: value for key, value in fields.items() if value}
