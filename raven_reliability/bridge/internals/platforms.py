"""The platforms that Raven's adapters reach over HTTP: which requests matter, and what each answer means."""

import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from raven_reliability.client import Outcome

Body = Mapping[str, Any]
# `post` shows something in the chat. `prepare` and `log_in` must succeed first. An `aside` may fail.
Role = Literal["post", "prepare", "log_in", "aside"]

CODE = re.compile(r"[A-Za-z0-9_.-]{1,64}")  # anything else might be a sentence, which may quote the message
NOT_NOW_SECONDS = 60  # each try flashes "typing" in the chat; a message from that person ends the wait
LONGEST_WAIT_SECONDS = 86400


@dataclass(frozen=True)
class Platform:
    library: Literal["httpx", "aiohttp", "requests"]
    roles: Mapping[Role, str]  # patterns, searched in a request's path and content type
    error_in: Callable[[Body], object] = lambda body: None
    confirms_with: str | None = None  # a key without which the adapter takes a 200 for a failure
    # Errors that do not mean `rejected`:
    throttled: Collection[str] = ()
    not_now: Collection[str] = ()
    credentials: Collection[str] = ()
    permissions: Collection[str] = ()  # one that only files need must not hold the channel
    ambiguous: Collection[str] = ()
    refuses_by_status: bool = True  # if not, a 4xx to a post comes from something in between
    falls_back: bool = False  # its adapter tries a refused picture again as a plain file
    repeats_safely: bool = False  # its library repeats a lost request under the same key

    def role_of(self, request: str) -> Role | None:
        return next((role for role, pattern in self.roles.items() if re.search(pattern, request)), None)

    def failure(self, role: Role, status: int, body: Body, wait: object, *, of_file: bool) -> Outcome | None:
        """`wait` is the Retry-After header."""
        error = self.error_in(body)
        if status < 300 and not error:
            unreadable = role == "post" and self.confirms_with and self.confirms_with not in body
            return Outcome("unknown", "unreadable_answer") if unreadable else None
        plain = "refused" if status < 300 else f"http_{status}"
        code = str(error) if error and CODE.fullmatch(str(error)) else plain
        if status < 300 and (wrapped := re.fullmatch(r"http_(\d{3})", code)):
            status = int(wrapped[1])
        if status in (408, 429) or code in self.throttled:
            return Outcome("retry", code, _seconds(wait, body))
        if code in self.not_now:
            return Outcome("blocked", code, NOT_NOW_SECONDS, scope="conversation")
        if status >= 500 or code in self.ambiguous:
            return Outcome("unknown", code)
        if status in (401, 407) or 300 <= status < 400 or role == "log_in" or code in self.credentials:
            return Outcome("blocked", code)
        if (code in self.permissions and not of_file) or (
            status >= 400 and role == "post" and not self.refuses_by_status
        ):
            return Outcome("blocked", code)
        return Outcome("rejected", code)


def _seconds(header: Any, body: Body) -> float | None:
    try:
        seconds = float(body.get("retry_after") or header or body["retry_after_ms"] / 1000)
    except (KeyError, TypeError, ValueError):
        return None
    return min(seconds, LONGEST_WAIT_SECONDS) if seconds > 0 else None


def _numbered(body: Body) -> object:
    return body.get("code") and f"code_{body['code']}"


def _weixin(body: Body) -> object:
    number = body.get("ret") or body.get("errcode")
    return "session_expired" if number == -14 else number and f"ret_{number}"


def _dingtalk(body: Body) -> object:
    if passed_over := [name for name in ("flowControlledStaffIdList", "invalidStaffIdList") if body.get(name)]:
        return passed_over[0]
    return f"errcode_{body['errcode']}" if body.get("errcode") else body.get("code")


def _mochat(body: Body) -> object:
    code = body.get("code")
    return isinstance(code, int) and code != 200 and f"{'http' if 400 <= code < 600 else 'code'}_{code}"


PLATFORMS = {
    "weixin": Platform(
        "httpx",
        {"post": "/sendmessage ", "prepare": "/getuploadurl |/octet-stream", "aside": "/(sendtyping|getconfig) "},
        _weixin,
        throttled=["ret_-1"],
        not_now=["ret_-2"],  # too many replies, or that person has not written for a day
        credentials=["session_expired"],
        refuses_by_status=False,
    ),
    "slack": Platform(
        "aiohttp",
        {"post": "/(chat.postMessage|files.completeUploadExternal) ", "prepare": "/files.getUploadURL|/upload/"},
        lambda body: body.get("ok") is False and (body.get("error") or "refused"),
        confirms_with="ok",
        throttled=["ratelimited", "rate_limited", "request_timeout"],
        credentials=["invalid_auth", "not_authed", "token_revoked", "token_expired", "account_inactive"],
        permissions=["missing_scope", "no_permission", "not_allowed_token_type"],
        ambiguous=["fatal_error", "internal_error", "service_unavailable"],
    ),
    "discord": Platform("httpx", {"post": "/messages "}, _numbered),
    "dingtalk": Platform(
        "httpx",
        {"post": "/(send|batchSend) ", "prepare": "/media/upload ", "log_in": "/accessToken "},
        _dingtalk,
        throttled=[
            *("flowControlledStaffIdList", "send.too.fast", "errcode_-1"),
            *("Forbidden.AccessDenied.QpsLimitForApi", "Forbidden.AccessDenied.QpsLimitForAppkeyAndApi"),
        ],
        credentials=["InvalidAuthentication", "errcode_40014"],
        permissions=["Forbidden.AccessDenied.AccessTokenPermissionDenied"],
        falls_back=True,
    ),
    "feishu": Platform(
        "requests",
        {"post": "/im/v1/messages ", "prepare": "/im/v1/(images|files) ", "log_in": "/auth/v3/"},
        _numbered,
        confirms_with="code",
        throttled=["code_230020", "code_99991400"],
        credentials=["code_99991661", "code_99991663"],
        permissions=["code_99991672"],
    ),
    "qq": Platform(
        "aiohttp",
        {"post": "/messages ", "log_in": "/getAppAccessToken "},
        # These two come with a message that QQ has taken, and will show once it has reviewed it.
        lambda body: body.get("code") not in (304023, 304024) and _numbered(body),
        throttled=["code_22009"],
    ),
    "matrix": Platform(
        "aiohttp",
        {"post": "/send/m.room.", "prepare": "/upload ", "aside": "/typing/|/config "},
        lambda body: body.get("errcode"),
        confirms_with="event_id",
        throttled=["M_LIMIT_EXCEEDED"],
        repeats_safely=True,
    ),
    "mochat": Platform("httpx", {"post": "/send "}, _mochat),
}
