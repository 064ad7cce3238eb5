"""One call to the Bot API, and what its refusal means. The URL holds the token, so no error here carries either."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from aiohttp import ClientError, ClientSession

from outbox.base.content import as_code
from outbox.base.http import LONGEST_RETRY_AFTER_SECONDS, retry_after
from outbox.transport import Outcome
from raven_reliability.channels.answers import Refusal, read_object
from raven_reliability.channels.fading import BRIEF_SECONDS

# 100 updates, each with two texts of 4,096 escaped emoji and their entities, stay well under this.
MAX_ANSWER_BYTES = 64 * 1024 * 1024

# A description can quote the message, so only these codes leave this file.
CODES = {
    "thread not found": "topic_gone",
    "topic_deleted": "topic_gone",
    "topic_closed": "topic_closed",
    "chat not found": "chat_gone",
    "upgraded to a supergroup": "chat_upgraded",
    "blocked by the user": "bot_blocked",
    "kicked": "bot_removed",
    "not enough rights": "no_rights",
    "message to react not found": "message_gone",
    "message to edit not found": "message_gone",
    "message not found": "message_gone",
    "message_id_invalid": "message_gone",
    "reaction_empty": "no_reaction",
    "reaction_invalid": "no_reaction",
    "not modified": "not_modified",
    "file is too big": "over_20_mb",
    "temporarily unavailable": "file_unavailable",
    "webhook": "webhook_set",
    "logged out": "logged_out",
}
STATUS_CODES = {
    400: "bad_request",
    401: "bad_token",
    403: "forbidden",
    409: "another_poller",
    413: "too_large",
    429: "rate_limited",
}


class ChatMoved(Refusal):
    """The group has become a supergroup, which has another id."""

    def __init__(self, refusal: Refusal, chat_id: int) -> None:
        super().__init__(refusal.outcome, refusal.retry_after, refusal.status)
        self.chat_id = chat_id


def _refusal(status: int, answer: dict[str, Any], header_wait: float | None = None) -> Refusal:
    description, details = str(answer.get("description")).lower(), answer.get("parameters")
    details = details if isinstance(details, dict) else {}
    named = (code for words, code in CODES.items() if words in description and status in (400, 403, 409))
    code = as_code(next(named, STATUS_CODES.get(status, f"http_{status}")))
    asked, moved_to = details.get("retry_after"), details.get("migrate_to_chat_id")
    wait = min(asked, LONGEST_RETRY_AFTER_SECONDS) if isinstance(asked, int | float) and asked >= 0 else header_wait
    refusal = Refusal(_outcome(status, code, wait), wait, status)
    return ChatMoved(refusal, moved_to) if moved_to and type(moved_to) is int else refusal


def _outcome(status: int, code: str, wait: float | None) -> Outcome:
    if status in (408, 429):
        return Outcome(outcome="retry", code=code, retry_after=wait)
    if status in (400, 403, 413) and code != "logged_out":
        return Outcome(outcome="rejected", code=code)
    if 300 <= status < 500:  # the token or `api_url` is wrong, which affects every message
        return Outcome(outcome="blocked", code=code)
    return Outcome(outcome="unknown", code=code, retry_after=wait)


@dataclass(frozen=True)
class Account:
    id: int
    username: str
    reads_groups: bool


@dataclass(frozen=True)
class Bot:
    http: ClientSession
    url: str = field(repr=False)

    async def call(self, method: str, **arguments: Any) -> Any:
        """Return the result, or raise Refusal. An argument that is None is left out."""
        return await self.post(method, json={key: value for key, value in arguments.items() if value is not None})

    async def post(self, method: str, **body: Any) -> Any:
        async with self.http.post(f"{self.url}/{method}", allow_redirects=False, **body) as response:
            answer = await read_object(response, MAX_ANSWER_BYTES) or {}
        if response.status == 200 and answer.get("ok") is True:
            return answer.get("result")
        said = answer.get("error_code")
        status = said if response.status == 200 and type(said) is int else response.status
        raise _refusal(status, answer, retry_after(response))

    async def try_call(self, method: str, **arguments: Any) -> None:
        """For a call that nothing depends on."""
        with suppress(Refusal, ClientError, OSError):
            async with asyncio.timeout(BRIEF_SECONDS):
                await self.call(method, **arguments)

    async def account(self) -> Account:
        match await self.call("getMe"):
            case {"id": int(number), **rest}:
                return Account(number, str(rest.get("username") or ""), bool(rest.get("can_read_all_group_messages")))
        raise _refusal(200, {})
