"""One call to iLink, and what its refusal means. Most refusals come inside a 200, as `ret` or as `errcode`."""

import secrets
from base64 import b64encode
from dataclasses import dataclass, field
from importlib import metadata
from typing import Any, Self

from aiohttp import ClientResponse, ClientSession
from yarl import URL

from outbox.base.http import retry_after
from outbox.base.section import check_url
from outbox.ids import digest
from outbox.transport import Outcome
from raven_reliability.channels.answers import Refusal, read_object

Json = dict[str, Any]

MAX_ANSWER_BYTES = 64 * 1024 * 1024
# iLink has no version of its own. A client names the release of Tencent's plugin whose calls it makes.
RELEASE = (2, 4, 9)
APP_HEADERS = {"iLink-App-Id": "bot", "iLink-App-ClientVersion": str(int.from_bytes(bytes(RELEASE)))}
BASE_INFO = {
    "channel_version": ".".join(map(str, RELEASE)),
    "bot_agent": f"raven-reliability/{metadata.version('raven-reliability')}",
}
TENCENT = ".qq.com"
TENCENT_CDN = "https://novac2c.cdn.weixin.qq.com/c2c"

LOGIN_EXPIRED = "login_expired"
SERVER_ERROR, NOT_NOW, STALE_TOKEN = -1, -2, -14
NOT_NOW_SECONDS = 60  # each try is reported to prolong the refusal. The person's next message ends the wait
EXPIRED_SECONDS = 30  # between a listener's tries. A new login ends the wait


@dataclass(frozen=True)
class Login:
    """What `bot_token` holds: the token, then a space and its server if that is not `api_url`.

    They are one line of one file, so neither a crash nor a reload can pair a token with another login's server.
    """

    token: str = field(repr=False)
    url: str

    @classmethod
    def read(cls, written: str, api_url: str) -> Self:
        token, _, url = written.partition(" ")
        return cls(token, check_url(url or api_url).rstrip("/"))

    def written(self, api_url: str) -> str:
        return self.token if self.url == api_url.rstrip("/") else f"{self.token} {self.url}"

    @property
    def account(self) -> str:
        """A token is its bot's id, a colon and a secret. One of another form counts as a bot of its own."""
        return digest(self.token.partition(":")[0])


@dataclass(frozen=True)
class Bot:
    http: ClientSession
    login: Login
    cdn_url: str | None = None

    @property
    def cdn(self) -> URL:
        """Where files are, when iLink gives no whole address. Only Tencent's own gateway implies Tencent's host."""
        return URL(self.cdn_url or (TENCENT_CDN if is_tencents(URL(self.login.url)) else self.login.url))

    async def call(self, method: str, **arguments: Any) -> Json:
        """Return the answer, or raise Refusal. An argument that is None is left out."""
        body = {key: value for key, value in arguments.items() if value is not None} | {"base_info": BASE_INFO}
        headers = APP_HEADERS | {
            "Authorization": f"Bearer {self.login.token}",
            "AuthorizationType": "ilink_bot_token",
            "X-WECHAT-UIN": b64encode(str(secrets.randbits(32)).encode()).decode(),
        }
        url = f"{self.login.url}/ilink/bot/{method}"
        async with self.http.post(url, json=body, headers=headers, allow_redirects=False) as response:
            return await read_answer(response)


def is_tencents(url: URL) -> bool:
    return url.scheme == "https" and (url.host or "").endswith(TENCENT)


async def read_answer(response: ClientResponse) -> Json:
    """Its `errmsg` may quote a message, so only numbers leave this file."""
    answer = await read_object(response, MAX_ANSWER_BYTES)
    codes = [code for key in ("ret", "errcode") if (code := (answer or {}).get(key))]
    if STALE_TOKEN in codes or response.status == 401:
        raise Refusal(Outcome(outcome="blocked", code=LOGIN_EXPIRED), EXPIRED_SECONDS)
    if response.status != 200:
        raise http_refusal(response)
    if answer is None or not all(type(code) is int and abs(code) < 2**32 for code in codes):
        raise Refusal(Outcome(outcome="unknown", code="unreadable_answer"))
    if NOT_NOW in codes:
        raise Refusal(not_now(f"ret_{NOT_NOW}"))
    if SERVER_ERROR in codes:
        raise Refusal(Outcome(outcome="unknown", code="server_error"))
    if codes:
        raise Refusal(Outcome(outcome="rejected", code=f"ret_{codes[0]}"))
    return answer


def not_now(code: str) -> Outcome:
    return Outcome(outcome="blocked", code=code, scope="conversation", retry_after=NOT_NOW_SECONDS)


def http_refusal(response: ClientResponse) -> Refusal:
    status, code, wait = response.status, f"http_{response.status}", retry_after(response)
    if status in (408, 429):
        return Refusal(Outcome(outcome="retry", code=code, retry_after=wait, scope="channel"), wait, status)
    if status in (400, 413):
        return Refusal(Outcome(outcome="rejected", code=code), wait, status)
    if 300 <= status < 500:  # the address is wrong, which affects every message
        return Refusal(Outcome(outcome="blocked", code=code), wait, status)
    return Refusal(Outcome(outcome="unknown", code=code, retry_after=wait), wait, status)
