"""Calls on the lease of one job."""

from typing import Any

from raven_reliability.client.connection import Client, Refused


class LeaseLost(Exception):
    """The turn was cancelled, or is no longer this worker's. Begin nothing more."""


class Lease:
    def __init__(self, client: Client, id: str) -> None:
        self._client, self._id = client, id

    async def post(self, action: str, body: dict[str, Any]) -> Any:
        try:
            answer = await self._client.call("POST", f"/leases/{self._id}/{action}", body)
        except Refused as refusal:
            if refusal.status in (404, 409):  # 404: the database was restored from before this claim
                raise LeaseLost from None
            raise
        if answer.get("cancelled"):
            raise LeaseLost
        return answer
