"""Watch one send from below its adapter, since most adapters swallow what the platform answers.

A send counts only if the platform was seen to take it. Its first failure ends it, so that the service decides what is
tried again: an adapter's own retries would put unmarked copies in the chat.

The adapters' logs would not do. Matrix logs no refusal, QQ no timeout, and WhatsApp logs from another task.
"""

import json
import re
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace

from raven_reliability.bridge.internals.platforms import Platform, Role
from raven_reliability.client import Outcome

# What adapters post in place of a file, and then report success. The service has its own notice for that.
EXCUSE = re.compile(r"\[(Failed to send|attachment|Attachment send failed): ")
NEVER_CONNECTED = {
    *("ConnectError", "ConnectTimeout", "PoolTimeout"),  # httpx
    *("ClientConnectorError", "ConnectionTimeoutError"),  # aiohttp
    *("NewConnectionError", "ConnectTimeoutError"),  # urllib3, below requests
}

current: ContextVar["Watch | None"] = ContextVar("watch", default=None)


class Halted(BaseException):
    """Not an `Exception`, so that it passes through the adapter."""

    def __init__(self, outcome: Outcome) -> None:
        super().__init__()
        self.outcome = outcome


class Watch:
    def __init__(self, platform: Platform | None, *, of_file: bool) -> None:
        self.platform, self.of_file = platform, of_file
        self._shown = self._in_doubt = False
        self._if_nothing_is_shown = Outcome("rejected" if of_file else "retry", "not_sent")

    async def over(self, send: Callable[[], Awaitable[None]]) -> Outcome | None:
        token = current.set(self)
        try:
            await send()
        except Halted as halted:
            return after_a_part(halted.outcome) if self._shown or self._in_doubt else halted.outcome
        except Exception as error:
            return Outcome("unknown" if self._shown or self._in_doubt else "retry", type(error).__name__)
        finally:
            current.reset(token)
        if self._in_doubt:
            return Outcome("unknown", "connection_lost")
        return None if self._shown else self._if_nothing_is_shown

    def role_of(self, request: str) -> Role | None:
        return self.platform.role_of(request) if self.platform else None

    def before(self, role: Role, body: object) -> None:
        if self.of_file and role == "post" and EXCUSE.search(str(body)):
            raise Halted(self._if_nothing_is_shown)

    def answered(self, role: Role, status: int, content: bytes, wait: str | None) -> None:
        assert self.platform
        try:
            body = json.loads(content)
        except ValueError:
            body = {}
        body = body if isinstance(body, dict) else {}
        if failure := self.platform.failure(role, status, body, wait, of_file=self.of_file):
            if not (self.of_file and self.platform.falls_back and failure.outcome == "rejected"):
                raise _halt(role, failure)
            self._if_nothing_is_shown = failure
        elif role == "post":
            self.taken()
        elif role == "log_in":  # a refusal can come inside a 200
            self._if_nothing_is_shown = Outcome("blocked", "no_token")

    def unanswered(self, role: Role, error: Exception) -> None:
        assert self.platform
        names = set(_names_of(error))
        if names & NEVER_CONNECTED:
            raise Halted(Outcome("blocked", "unreachable"))
        if role == "post" and self.platform.repeats_safely and not self.of_file:
            self._in_doubt = True
            return
        timed_out = any("Timeout" in name for name in names)
        raise _halt(role, Outcome("unknown", "timeout" if timed_out else "connection_lost"))

    def taken(self) -> None:
        self._shown, self._in_doubt = True, False


@contextmanager
def posting(explain: Callable[[Exception], Outcome]) -> Iterator[None]:
    """Around the one call that posts a message, on a platform that is not reached over HTTP."""
    watch = current.get()
    try:
        yield
    except Exception as error:
        if watch:
            raise Halted(explain(error)) from None
        raise
    if watch:
        watch.taken()


def after_a_part(failure: Outcome) -> Outcome:
    """Some of the message is in the chat, or may be. Only `unknown` marks the repeats, and limits them."""
    return Outcome("unknown", failure.code) if failure.outcome in ("retry", "blocked") else failure


def _halt(role: Role, failure: Outcome) -> Halted:
    return Halted(replace(failure, outcome="retry") if failure.outcome == "unknown" and role != "post" else failure)


def _names_of(error: BaseException | None) -> Iterator[str]:
    while error:
        yield from (kind.__name__ for kind in type(error).__mro__)
        error = error.__cause__ or error.__context__
