"""What a step says before and after its effect. Jobs and Python agents share it."""

import json
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

PLAIN_NAME = re.compile(r"[a-z][a-z0-9_-]{0,31}")

_inside: ContextVar["Steps | None"] = ContextVar("inside", default=None)


class Steps:
    """The steps of one call of a handler. Any thread may use it."""

    def __init__(self) -> None:
        self._keys: set[str] = set()
        self._lock = threading.Lock()

    def beginning(self, key: str, safe: bool, name: str | None) -> dict[str, Any]:
        """The service cannot tell a key that is used twice from a request that is sent twice."""
        self.check_outside("step")
        with self._lock:
            if key in self._keys:
                raise ValueError("each step of a turn needs a key of its own")
            self._keys.add(key)
        return {"key": key, "safe": safe, "name": name or (key if PLAIN_NAME.fullmatch(key) else None)}

    @contextmanager
    def inside(self) -> Iterator[None]:
        token = _inside.set(self)
        try:
            yield
        finally:
            _inside.reset(token)

    def check_outside(self, call: str) -> None:
        """A replay leaves out what an ended step did. It would then depart, or take the same message again."""
        if _inside.get() is self:
            raise RuntimeError(f"{call}() cannot be called inside a step")


def as_replayed(result: Any) -> Any:
    """The first try must see what a replay would: a list for a tuple, and strings for a dict's keys."""
    return json.loads(json.dumps(result, allow_nan=False))
