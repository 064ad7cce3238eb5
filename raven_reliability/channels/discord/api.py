"""One call to Discord's REST API, and what its answer proves."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any

from aiohttp import ClientResponse, ClientSession

from outbox.base.http import read_json, retry_after
from outbox.base.secret import Secret
from outbox.transport import Outcome
from raven_reliability.channels.answers import Refusal
from raven_reliability.channels.discord.buckets import Buckets, amount
from raven_reliability.channels.discord.places import snowflake
from raven_reliability.channels.reading import UNREADABLE

Json = dict[str, Any]

USER_AGENT = f"DiscordBot (raven-reliability, {version('raven-reliability')})"  # Discord may block any other form
CODES = {
    10003: "unknown_channel",
    10008: "unknown_message",
    30046: "too_many_edits",
    40005: "too_large",
    50001: "missing_access",
    50007: "cannot_message_user",
    50013: "missing_permissions",
    50035: "invalid_form",
    50045: "too_large",
    50083: "thread_archived",
    50278: "cannot_message_user",
    160002: "cannot_reply",
    160005: "thread_locked",
    200000: "blocked_by_automod",
    240000: "harmful_link",
}
ABOUT_THE_BOT = {40004: "sending_disabled", 40333: "blocked_by_cloudflare"}  # any other request would fare the same
PACED = "paced"
THROTTLED_SECONDS = 5  # if Discord names no time
UNREADABLE_ANSWER = Outcome(outcome="unknown", code="unreadable_answer")
PAGE_SIZE = 100  # Discord's most
LARGEST_ANSWER_BYTES = 8 * 1024 * 1024


@dataclass(frozen=True, repr=False)
class Api:
    http: ClientSession
    url: str
    token: Secret
    buckets: Buckets

    async def call(self, route: str, *ids: str, spare: int = 0, **request: Any) -> Any:
        """`route` is a method and a path, with `{}` for each id. Raises `Refusal`, also while its bucket is empty."""
        owner = ids[0] if ids else ""
        if wait := self.buckets.take(route, owner, spare):
            raise Refusal(Outcome(outcome="retry", code=PACED, retry_after=wait), wait)
        method, path = route.format(*ids).split()
        headers = {"Authorization": f"Bot {self.token.reveal()}", "User-Agent": USER_AGENT}
        url, body = self.url.rstrip("/") + path, None
        async with self.http.request(method, url, headers=headers, allow_redirects=False, **request) as response:
            with suppress(ValueError):  # no body, or a proxy's page
                body = await read_json(response, LARGEST_ANSWER_BYTES)
        self.buckets.learn(route, owner, response.headers)
        if 200 <= response.status < 300:
            return body
        outcome = _outcome(response, body if isinstance(body, dict) else {})
        if response.status == 429:
            self.buckets.pause(route, owner, outcome.retry_after or 0, everything=outcome.scope == "channel")
        raise Refusal(outcome, outcome.retry_after, response.status)

    async def one(self, route: str, *ids: str, **request: Any) -> Json:
        """An answer that is an object with an id."""
        return _with_id(await self.call(route, *ids, **request))

    async def many(self, route: str, *ids: str, under: str = "", **request: Any) -> list[Json]:
        """An answer that is a list of those, or has one `under` a key."""
        body = await self.call(route, *ids, **request)
        if not isinstance(items := body.get(under) if isinstance(body, dict) else body, list):
            raise Refusal(UNREADABLE_ANSWER)
        return list(map(_with_id, items))

    async def page(self, channel: str, before: str | None = None) -> list[Json]:
        """The latest messages, oldest first. Without the permission to read them there are none, and no error."""
        query = {"limit": PAGE_SIZE} | ({"before": before} if before else {})
        posts = await self.many("GET /channels/{}/messages", channel, params=query)
        return sorted(posts, key=lambda post: int(post["id"]))


async def read_back(
    page_before: Callable[[str | None], Awaitable[list[Json]]], after: int, most_pages: int
) -> tuple[list[Json], bool]:
    """The latest pages, oldest first, and whether they hold every message that is later than `after`."""
    posts: list[Json] = []
    for _ in range(most_pages):
        page = await page_before(posts[0]["id"] if posts else None)
        posts = page + posts
        if is_last(page, after):
            return posts, True
    return posts, False


def is_last(page: list[Json], after: int) -> bool:
    """Whether no earlier page has a message that is later than `after`."""
    return len(page) < PAGE_SIZE or int(page[0]["id"]) <= after


def _with_id(item: Any) -> Json:
    try:
        return {**item, "id": snowflake(item["id"])}
    except UNREADABLE:
        raise Refusal(UNREADABLE_ANSWER) from None


def _outcome(response: ClientResponse, body: Json) -> Outcome:
    status, number = response.status, body["code"] if isinstance(body.get("code"), int) else 0
    code = CODES.get(number, f"discord_{number}") if number else ""
    if status == 429:
        seconds = amount(body.get("retry_after")) or retry_after(response) or THROTTLED_SECONDS
        # Without Discord's own body it is from the network in front of it, which blocks a whole address.
        is_global = body.get("global") or "X-RateLimit-Global" in response.headers or "retry_after" not in body
        scope: Any = "channel" if is_global else None
        return Outcome(outcome="retry", code=code or "rate_limited", retry_after=seconds, scope=scope)
    if status >= 500:
        return Outcome(outcome="unknown", code=f"http_{status}", retry_after=retry_after(response))
    if status == 408:
        return Outcome(outcome="retry", code="http_408")
    if status == 401:
        return Outcome(outcome="blocked", code="bad_token")
    if number in ABOUT_THE_BOT:
        return Outcome(outcome="blocked", code=ABOUT_THE_BOT[number])
    if status == 413:
        return Outcome(outcome="rejected", code="too_large")
    # Discord numbers what it says about a request. Any other refusal is a wrong `api_url`, or a proxy.
    return Outcome(outcome="rejected" if code or status == 400 else "blocked", code=code or f"http_{status}")
