"""Discord's rate limits, as its answers announce them. Too many 429s would get this host's address blocked."""

import time
from collections.abc import Mapping
from dataclasses import dataclass

from outbox.base.http import LONGEST_RETRY_AFTER_SECONDS

FIRST_ANSWER_SECONDS = 1  # how long we go by a bucket's usual size. Then an answer has said how it stands


@dataclass
class Bucket:
    remaining: float
    resets_at: float


class Buckets:
    """Routes that name the same bucket share it, separately in each channel or server: their `owner`."""

    def __init__(self) -> None:
        self._names: dict[str, str] = {}
        self._buckets: dict[tuple[str, str], Bucket] = {}
        self._sizes: dict[str, tuple[float, float]] = {}  # calls in seconds, by route
        self._all_resume_at = 0.0

    def take(self, route: str, owner: str, spare: int = 0) -> float:
        """Count a call and return 0, or return the seconds until it may go and leave `spare` calls for others."""
        now, bucket = time.monotonic(), self._buckets.get(self._key(route, owner))
        is_empty = bucket and bucket.remaining <= spare
        if (wait := max(self._all_resume_at, bucket.resets_at if bucket and is_empty else 0) - now) > 0:
            return wait
        if bucket and bucket.resets_at > now:
            bucket.remaining -= 1
        elif route in self._sizes:  # or any number of calls could leave before the first is answered
            calls, seconds = self._sizes[route]
            self._narrow(route, owner, calls - 1, seconds)
        return 0

    def learn(self, route: str, owner: str, headers: Mapping[str, str]) -> None:
        if name := headers.get("X-RateLimit-Bucket"):
            self._names[route] = name
        keys = ("Limit", "Remaining", "Reset-After")
        calls, remaining, seconds = (amount(headers.get(f"X-RateLimit-{key}")) for key in keys)
        if remaining is not None and seconds is not None:
            self._narrow(route, owner, remaining, seconds)
            if calls == remaining + 1:
                self._sizes[route] = calls, min(seconds, FIRST_ANSWER_SECONDS)

    def pause(self, route: str, owner: str, seconds: float, *, everything: bool) -> None:
        if everything:
            self._all_resume_at = max(self._all_resume_at, time.monotonic() + seconds)
        else:
            self._narrow(route, owner, 0, seconds)

    def _narrow(self, route: str, owner: str, remaining: float, seconds: float) -> None:
        """Answers overtake each other, so until a bucket resets, none gives calls back."""
        now = time.monotonic()
        self._buckets = {key: bucket for key, bucket in self._buckets.items() if bucket.resets_at > now}
        bucket = self._buckets.setdefault(self._key(route, owner), Bucket(remaining, now))
        bucket.remaining, bucket.resets_at = min(bucket.remaining, remaining), max(bucket.resets_at, now + seconds)

    def _key(self, route: str, owner: str) -> tuple[str, str]:
        return self._names.get(route, route), owner


def amount(said: object) -> float | None:
    """A count or a wait, if it is a sensible one."""
    try:
        number = float(str(said))
    except ValueError:
        return None
    return min(number, LONGEST_RETRY_AFTER_SECONDS) if number >= 0 else None
