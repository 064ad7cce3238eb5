"""One call to the Bot API, and what its refusal means. The URL holds the token, so no error here carries either."""

from dataclasses import dataclass, field
from typing import Any

from aiohttp import ClientSession

from outbox.base.http import LONGEST_RETRY_AFTER_SECONDS, read_json, retry_after
from outbox.transport import Outcome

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
    "message not found": "message_gone",
    "message_id_invalid": "message_gone",
    "reaction_empty": "no_reaction",
    "reaction_invalid": "no_reaction",
    "not modified": "no_reaction",
    "webhook": "webhook_set",
    "logged out": "logged_out",
}
STATUS_CODES = {400: "bad_request", 401: "bad_token", 403: "forbidden", 409: "another_poller", 429: "rate_limited"}


class Refusal(Exception):
    def __init__(self, status: int, answer: dict[str, Any], header_wait: float | None = None) -> None:
        description, details = str(answer.get("description")).lower(), answer.get("parameters")
        details = details if isinstance(details, dict) else {}
        named = (code for words, code in CODES.items() if words in description and status in (400, 403, 409))
        self.status, self.code = status, next(named, STATUS_CODES.get(status, f"http_{status}"))
        wait, moved_to = details.get("retry_after"), details.get("migrate_to_chat_id")
        usable = isinstance(wait, int | float) and wait >= 0
        self.retry_after = min(wait or 0, LONGEST_RETRY_AFTER_SECONDS) if usable else header_wait
        self.moved_to = moved_to if type(moved_to) is int else None
        super().__init__(self.code)

    @property
    def outcome(self) -> Outcome:
        if self.status in (408, 429):
            return Outcome(outcome="retry", code=self.code, retry_after=self.retry_after)
        if self.status in (400, 403, 413) and self.code != "logged_out":
            return Outcome(outcome="rejected", code=self.code)
        if 300 <= self.status < 500:  # the token or `api_url`: mending it cures every message
            return Outcome(outcome="blocked", code=self.code)
        return Outcome(outcome="unknown", code=self.code, retry_after=self.retry_after)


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
        given = {key: value for key, value in arguments.items() if value is not None}
        async with self.http.post(f"{self.url}/{method}", json=given, allow_redirects=False) as response:
            try:
                answer = await read_json(response, MAX_ANSWER_BYTES)
            except ValueError:
                answer = None
        if not isinstance(answer, dict):
            answer = {}
        if response.status == 200 and answer.get("ok") is True:
            return answer.get("result")
        said = answer.get("error_code")
        status = said if response.status == 200 and type(said) is int else response.status
        raise Refusal(status, answer, retry_after(response))

    async def account(self) -> Account:
        match await self.call("getMe"):
            case {"id": int(number), **rest}:
                return Account(number, str(rest.get("username") or ""), bool(rest.get("can_read_all_group_messages")))
        raise Refusal(200, {})
