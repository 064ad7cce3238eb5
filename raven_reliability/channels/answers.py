"""What a chat platform answers to a call. Each platform's `api.py` says what its own errors mean."""

from typing import Any

from aiohttp import ClientResponse

from outbox.base.http import read_json
from outbox.transport import Outcome

SENT = Outcome(outcome="sent")
UNREADABLE_CONTEXT = Outcome(outcome="rejected", code="unreadable_context")


class Refusal(Exception):
    """The platform answered with an error. `outcome` is what that means for a send.

    `retry_after` is the wait that the platform asked for. A listener obeys it even where the outcome has none.
    """

    def __init__(self, outcome: Outcome, retry_after: float | None = None, status: int | None = None) -> None:
        self.outcome, self.retry_after, self.status = outcome, retry_after, status
        self.code = outcome.code or outcome.outcome
        super().__init__(self.code)

    @property
    def is_final(self) -> bool:
        """The platform refused this particular request, and would refuse it again."""
        return self.outcome.outcome == "rejected"


async def read_object(response: ClientResponse, limit: int) -> dict[str, Any] | None:
    """The body, or None if it is too large or is not a JSON object, as a proxy's error page is not."""
    try:
        body = await read_json(response, limit)
    except ValueError:
        return None
    return body if isinstance(body, dict) else None
