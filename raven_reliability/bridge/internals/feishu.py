"""Feishu: its adapter sends from threads, which a `Watch` must follow."""

import asyncio
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from raven_reliability.bridge.internals.adapters import Adapter
from raven_reliability.bridge.internals.hooks import require

# Stands in for the event loop. `to_thread` carries context variables over, and `run_in_executor` does not.
THREADS = SimpleNamespace(run_in_executor=lambda _, *call: asyncio.to_thread(*call))


class Feishu(Adapter):
    def __init__(self, channel: Any) -> None:
        super().__init__(channel)
        require(channel, "_send_one_media", "_send_text")
        channel._send_one_media, channel._send_text = map(_in_context, (channel._send_one_media, channel._send_text))


def _in_context(send: Callable[..., Any]) -> Callable[..., Any]:
    return lambda _loop, *arguments: send(THREADS, *arguments)
