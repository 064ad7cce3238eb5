"""One call to Slack's Web API, and what its answer proves."""

from dataclasses import dataclass, field
from typing import Any

from aiohttp import ClientSession

from outbox.base.content import as_code
from outbox.base.http import retry_after
from outbox.base.secret import Secret
from outbox.transport import Outcome
from raven_reliability.channels.answers import SENT, Refusal, read_object

TAKES_JSON = {"chat.postMessage", "chat.update", "files.completeUploadExternal"}
THROTTLED = {"ratelimited", "rate_limited"}
THROTTLED_SECONDS = 5  # if Slack names no time
NOT_SENT = {"request_timeout", "org_login_required", "team_added_to_org", "external_channel_migrating", "http_408"}
AMBIGUOUS = {"fatal_error", "internal_error", "service_unavailable", "update_failed", "unreadable_answer"}
CREDENTIALS = {
    *("invalid_auth", "not_authed", "token_revoked", "token_expired", "account_inactive", "missing_scope"),
    *("not_allowed_token_type", "no_permission", "accesslimited", "two_factor_setup_required"),
}
WRONG_ADDRESS = ("http_3", "http_401", "http_403", "http_404", "http_405", "http_407")
PAGE_SIZE = 200
MOST_PAGES = 5
LARGEST_ANSWER_BYTES = 8 * 1024 * 1024


@dataclass(frozen=True, repr=False)
class Answer:
    error: str = ""
    body: dict[str, Any] = field(default_factory=dict)
    retry_after: float | None = None
    scopes: str | None = None

    def outcome(self) -> Outcome:
        code = self.error
        if not code:
            return SENT
        if code in THROTTLED:
            seconds = self.retry_after or THROTTLED_SECONDS
            return Outcome(outcome="retry", code=code, retry_after=seconds, scope="channel")
        if code in NOT_SENT:
            return Outcome(outcome="retry", code=code)
        if code in AMBIGUOUS or code.startswith("http_5"):
            return Outcome(outcome="unknown", code=code, retry_after=self.retry_after)
        # Slack refuses a message inside a 200. Any other status is a wrong `api_url`, or a proxy.
        if code in CREDENTIALS or code.startswith(WRONG_ADDRESS):
            return Outcome(outcome="blocked", code=code)
        return Outcome(outcome="rejected", code=code)

    def refusal(self) -> Refusal:
        outcome = self.outcome()
        return Refusal(outcome, outcome.retry_after)


@dataclass(frozen=True)
class Bot:
    """Who we are. Either id is empty if Slack has not told us."""

    user: str = ""
    bot_id: str = ""

    def wrote(self, message: dict[str, Any]) -> bool:
        pairs = ((self.user, message.get("user")), (self.bot_id, message.get("bot_id")))
        return any(ours and ours == theirs for ours, theirs in pairs)


@dataclass(frozen=True)
class Api:
    http: ClientSession
    url: str
    token: Secret

    async def call(self, method: str, **arguments: Any) -> Answer:
        arguments = {key: value for key, value in arguments.items() if value is not None}
        headers = {"Authorization": f"Bearer {self.token.reveal()}"}
        payload: dict[str, Any] = {"data": arguments}
        if method in TAKES_JSON:
            payload, headers["Content-Type"] = {"json": arguments}, "application/json; charset=utf-8"
        url = f"{self.url.rstrip('/')}/{method}"
        async with self.http.post(url, headers=headers, allow_redirects=False, **payload) as response:
            body = await read_object(response, LARGEST_ANSWER_BYTES) or {}
            scopes = response.headers.get("X-OAuth-Scopes")
            return Answer(_error(response.status, body), body, retry_after(response), scopes)

    async def identify(self) -> Bot:
        answer = await self.call("auth.test")
        if answer.error:
            raise answer.refusal()
        return Bot(str(answer.body.get("user_id") or ""), str(answer.body.get("bot_id") or ""))

    async def read(self, channel: str, thread_ts: str | None, oldest: str | None) -> tuple[list[dict[str, Any]], bool]:
        """The messages of a thread or a top level, in no order, and whether that is all of them."""
        method = "conversations.replies" if thread_ts else "conversations.history"
        where = {"channel": channel, "ts": thread_ts, "oldest": oldest, "include_all_metadata": "true"}
        messages: list[dict[str, Any]] = []
        cursor = None
        for _ in range(MOST_PAGES):
            answer = await self.call(method, **where, limit=PAGE_SIZE, cursor=cursor)
            page, paging = answer.body.get("messages"), answer.body.get("response_metadata")
            if answer.error or not isinstance(page, list):
                raise (answer if answer.error else Answer("unreadable_answer")).refusal()
            messages += [message for message in page if isinstance(message, dict)]
            if not (cursor := paging.get("next_cursor") if isinstance(paging, dict) else None):
                return messages, not answer.body.get("has_more")
        return messages, False


def _error(status: int, body: dict[str, Any]) -> str:
    if status == 429:
        return "ratelimited"
    if status < 500 and body.get("ok") is False:
        return as_code(str(body.get("error")))
    if status != 200:
        return f"http_{status}"
    return "" if body.get("ok") else "unreadable_answer"
