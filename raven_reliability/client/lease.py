"""Calls on the lease of one job."""

from contextlib import aclosing
from typing import Any

from raven_reliability.client.connection import Client
from raven_reliability.client.messages import Attachment
from raven_reliability.client.wire import Refused


class LeaseLost(Exception):
    """The turn was cancelled, or is no longer this worker's. Begin nothing more."""


class Lease:
    def __init__(self, client: Client, id: str) -> None:
        self._client, self._id = client, id

    async def post(self, action: str, body: dict[str, Any]) -> Any:
        try:
            answer = await self._call(f"/leases/{self._id}/{action}", body)
        except Refused as refusal:
            if refusal.status in (404, 409):  # 404: the database was restored from before this claim
                raise LeaseLost from None
            raise
        if answer.get("cancelled"):
            raise LeaseLost
        return answer

    async def _call(self, path: str, body: dict[str, Any]) -> Any:
        if body.get("attachments"):
            body = body | {"attachments": await self._client.store(body["attachments"])}
        try:
            return await self._client.call("POST", path, body)
        except Refused as refusal:
            if refusal.status != 404 or not refusal.detail.startswith("attachments:"):
                raise
        # The lease stands, so a file that has expired must not cost the text.
        checked = [await self._unless_gone(file) if file.get("id") else file for file in body["attachments"]]
        return await self._client.call("POST", path, body | {"attachments": checked})

    async def _unless_gone(self, file: Attachment) -> Attachment:
        try:
            async with aclosing(self._client.stream(file)) as pieces:
                await anext(pieces, None)
        except Refused:
            return Attachment(name=file.get("name", ""), missing="gone")
        return file
