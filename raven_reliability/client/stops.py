"""Hear of turns that ended while no worker held their lease, such as one whose question was stopped."""

import logging
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any

from raven_reliability.client.connection import Client

log = logging.getLogger("raven_reliability.client")


@dataclass(frozen=True)
class Stopped:
    turn_id: str
    session: str
    handle: Any = field(repr=False)  # the last that the run had kept, if any


OnStopped = Callable[[Stopped], Awaitable[object]]


async def tell_of_stop(client: Client, on_stopped: OnStopped, claim: dict[str, Any]) -> None:
    if await tell(on_stopped, Stopped(claim["turn_id"], claim["session"], claim["handle"])):
        await client.call("POST", f"/stops/{claim['id']}/done")  # or else the service offers it again


async def tell(on_stopped: OnStopped, stopped: Stopped) -> bool:
    try:
        await on_stopped(stopped)
    except Exception as error:
        log.warning("Stopping turn %s raised %s.", stopped.turn_id, type(error).__name__)
        return False
    return True
