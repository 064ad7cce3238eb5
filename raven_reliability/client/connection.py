"""The API's calls, by name."""

from collections.abc import Mapping, Sequence
from typing import Any, TypedDict

from raven_reliability.client.files import Offered
from raven_reliability.client.transfers import Transfers

DEFAULT_URL = "http://127.0.0.1:8420"
POLL_SECONDS = 25
BAD_INPUT = (400, 413, 422)


class DeliveryStatus(TypedDict):
    id: str
    state: str
    code: str | None
    attempts: int


class TurnStatus(TypedDict):
    id: str
    state: str
    reason: str | None
    runs: int
    merged_into: str | None
    delivery: DeliveryStatus


class Client(Transfers):
    """Use it as `async with Client(url, token) as client`. To limit a call's time, use `asyncio.timeout`."""

    async def accept(
        self,
        channel: str,
        conversation: str,
        message_id: str,
        text: str,
        *,
        sender: str | None = None,
        origin: str | None = None,
        attachments: Sequence[Offered] = (),
        context: Mapping[str, Any] | None = None,
        sender_name: str = "",
        direct: bool = False,
        quotes: Sequence[Mapping[str, Any]] = (),
        omitted: bool = False,
        place: str = "",
    ) -> TurnStatus:
        """Store a message. Acknowledge it to its platform only once this has returned."""
        attachments = await self.store(attachments)
        stored_quotes = [{**one, "attachments": await self.store(one.get("attachments", ()))} for one in quotes]
        body = {"channel": channel, "conversation": conversation, "message_id": message_id, "text": text}
        extras = {"sender": sender, "origin": origin, "attachments": attachments, "context": dict(context or {})}
        about = {"sender_name": sender_name, "direct": direct, "omitted": omitted, "place": place}
        status: TurnStatus = await self.call("POST", "/turns", body | extras | about | {"quotes": stored_quotes})
        return status

    async def announce(
        self,
        channel: str,
        conversation: str,
        key: str,
        text: str,
        *,
        attachments: Sequence[Offered] = (),
        context: Mapping[str, Any] | None = None,
    ) -> DeliveryStatus:
        """Queue a message that answers no turn, once per key."""
        body = {"channel": channel, "conversation": conversation, "key": key, "text": text}
        extras = {"attachments": await self.store(attachments), "context": dict(context or {})}
        status: DeliveryStatus = await self.call("POST", "/deliveries", body | extras)
        return status

    async def turn(self, turn_id: str) -> TurnStatus:
        status: TurnStatus = await self.call("GET", f"/turns/{turn_id}")
        return status

    async def claim(self, path: str, body: dict[str, Any]) -> list[dict[str, Any]]:
        """Long-poll until there is something."""
        while not (items := (await self.call("POST", path, body | {"wait": POLL_SECONDS}))["items"]):
            pass
        return list(items)
