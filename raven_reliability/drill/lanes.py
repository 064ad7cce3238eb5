"""A long drill has more conversations than can go on at once. Each lane holds one after another."""

import asyncio
from collections.abc import Awaitable, Callable


async def in_lanes(hold: Callable[[int, float], Awaitable[None]], chats: int, lanes: int, seconds: float) -> None:
    """`hold` gets the number of a conversation, and its share of the time."""

    async def follow(lane: range) -> None:
        for chat in lane:
            await hold(chat, seconds / len(lane))

    async with asyncio.TaskGroup() as group:
        for first in range(min(chats, lanes)):
            group.create_task(follow(range(first, chats, lanes)))
