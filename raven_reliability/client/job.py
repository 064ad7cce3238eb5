"""One claimed turn, as a worker's handler sees it, and the ways that it can end."""

import uuid
from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from typing import Any, Literal, Self

from raven_reliability.client.connection import Attachment, Client, Refused


@dataclass(frozen=True, repr=False)
class Reply:
    text: str = ""
    attachments: Sequence[Attachment] = ()


@dataclass(frozen=True, repr=False)
class Question:
    """Wait for the sender. The answer comes as a new job, with mode `answer` and this `handle`."""

    text: str
    attachments: Sequence[Attachment] = ()
    handle: Any = None


@dataclass(frozen=True)
class Failure:
    code: str = "agent_error"


class LeaseLost(Exception):
    """The turn was cancelled, or is no longer this worker's. Begin nothing more."""


@dataclass(repr=False, eq=False)
class Job:
    _client: Client
    id: str  # of the lease
    turn_id: str
    run: int
    mode: Literal["run", "resume", "answer"]
    text: str  # in mode `answer`, the person's answer
    attachments: list[Attachment]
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

    @classmethod
    def from_claim(cls, client: Client, claim: dict[str, Any]) -> Self:
        return cls(client, **{each.name: claim[each.name] for each in fields(cls)[1:] if each.init})

    async def start(self, handle: Any = None) -> None:
        """Effects may begin once this returns. Without a handle, only the first call costs a request."""
        if handle is not None or not self.started:
            await self._post("start", {"handle": handle})
            self.started = True
            self.handle = self.handle if handle is None else handle

    async def keep(self, handle: Any) -> None:
        """Store what finds this run again. In mode `answer`, it also confirms that the session has the answer."""
        await self.start()
        await self._post("heartbeat", {"handle": handle})
        self.handle = self.handle if handle is None else handle

    async def emit(self, text: str, *, key: str | None = None, attachments: Sequence[Attachment] = ()) -> None:
        """Say something before the ending. Give a `key` if a resumed run may say it again."""
        await self._post("emit", {"key": key or uuid.uuid4().hex, "text": text, "attachments": attachments})
        self.started = True

    async def _post(self, action: str, body: dict[str, Any]) -> None:
        try:
            status = await self._client.call("POST", f"/leases/{self.id}/{action}", body)
        except Refused as refusal:
            if refusal.status in (404, 409):  # 404: the database was restored from before this claim
                raise LeaseLost from None
            raise
        if status.get("cancelled"):
            raise LeaseLost
