"""One claimed turn, as a worker's handler sees it."""

import inspect
import os
import tempfile
import uuid
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, BinaryIO, Literal, Self

from raven_reliability.client.connection import Client
from raven_reliability.client.drafts import Done, Drafts
from raven_reliability.client.files import Offered, write_all
from raven_reliability.client.inbox import Inbox
from raven_reliability.client.lease import Lease
from raven_reliability.client.messages import Attachment, Message, Quote, Taken
from raven_reliability.client.steps import Steps, as_replayed


@dataclass(repr=False, eq=False)
class Job:
    _client: Client
    id: str  # of the lease
    turn_id: str
    run: int
    mode: Literal["run", "resume", "answer"]
    text: str  # in mode `answer`, the person's answer
    attachments: list[Attachment]
    messages: list[Message]  # one by one. `text` and `attachments` join them
    prompt: str  # the messages as one text, with who is speaking and what they quote
    takes: list[str]  # in mode `resume`, the keys under which this run has taken further messages
    steerable: bool  # its channel lets it take messages that arrive later
    shows_drafts: bool
    original_text: str
    question: str
    handle: Any
    channel: str
    conversation: str
    session: str  # a stable key for the conversation, safe in a header or a file name
    sender: str
    origin: str
    context: dict[str, Any]
    expires_in: float  # both as of the claim
    deadline_in: float
    started: bool = field(default=False, init=False)

    def __post_init__(self) -> None:
        self._lease, self._steps = Lease(self._client, self.id), Steps()
        self._inbox, self._drafts = Inbox(self._lease, steerable=self.steerable), Drafts(self._lease)

    @classmethod
    def from_claim(cls, client: Client, claim: dict[str, Any]) -> Self:
        return cls(client, **{each.name: claim[each.name] for each in fields(cls)[1:] if each.init})

    @property
    def files(self) -> list[Attachment]:
        """Those of its attachments that can be read, including those of what is quoted."""
        holders: list[Message | Quote] = []
        for message in self.messages:
            holders += [*message["quotes"], message]
        return list({file["id"]: file for one in holders for file in one["attachments"] if "id" in file}.values())

    def stream(self, file: Attachment) -> AsyncIterator[bytes]:
        return self._client.stream(file)

    async def save(self, file: Attachment, folder: str | os.PathLike[str] = ".") -> Path:
        return await self._client.save(file, folder)

    async def open(self, file: Attachment) -> BinaryIO:
        """A whole copy, which is gone once it is closed."""
        with ExitStack() as on_error:
            copy = on_error.enter_context(tempfile.TemporaryFile())
            await write_all(self._client.stream(file), copy)
            copy.seek(0)
            on_error.pop_all()
        return copy

    async def start(self, handle: Any = None) -> None:
        """Effects may begin once this returns. Without a handle, only the first call costs a request."""
        if handle is not None or not self.started:
            await self._lease.post("start", {"handle": handle})
            self.started = True
            self.handle = self.handle if handle is None else handle

    async def keep(self, handle: Any) -> None:
        """Store what finds this run again. In mode `answer`, it also confirms that the session has the answer."""
        await self.start()
        await self._lease.post("heartbeat", {"handle": handle})
        self.handle = self.handle if handle is None else handle

    async def step(self, key: str, function: Callable[[], Any], safe: bool = False, name: str | None = None) -> Any:
        """Call `function` once for this turn, whatever crashes. A later try gets its result, which must be JSON."""
        status = await self._lease.post("begin-step", self._steps.beginning(key, safe, name))
        if status["done"]:
            return status["result"]
        with self._steps.inside():
            result = function()
            result = as_replayed(await result if inspect.isawaitable(result) else result)
        await self._lease.post("end-step", {"key": key, "result": result})
        return result

    async def emit(self, text: str, *, key: str | None = None, attachments: Sequence[Offered] = ()) -> None:
        """Say something before the ending. Give a `key` if a later try may say it again."""
        if not key:
            await self.start()
        await self._lease.post("emit", {"key": key or uuid.uuid4().hex, "text": text, "attachments": attachments})

    def draft(self, text: str | None = None, activity: str | None = None) -> Done:
        """Show the whole text so far, or what the job is doing. It never waits or fails, so call it for each token."""
        self._drafts.put(text, activity)
        return Done()

    async def take(self, wait: float = 0, *, patient: bool = False) -> Taken:
        """What the sender has written since, which this job now answers too. It is safe to cancel.

        A resumed job first gets all that its run had taken before, with `again` set.
        While the service is down it soon gives none, unless it is `patient`.
        """
        self._steps.check_outside("take")
        return await self._inbox.take(wait, patient=patient)
