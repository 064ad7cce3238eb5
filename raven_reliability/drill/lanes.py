"""A long drill has more conversations than can go on at once. Each lane holds one after another."""

import asyncio
from collections.abc import Awaitable, Callable


async def in_lanes(hold: Callable[[int, float], Awaitable[None]], chats: int, lanes: int, seconds: float) -> None:
    """`hold` gets the number of a conversation, and its share of the time."""
    waiting = iter(range(chats))

    async def follow() -> None:
        for chat in waiting:
            await hold(chat, seconds / len(range(chat % lanes, chats, lanes)))

    async with asyncio.TaskGroup() as group:
        for _ in range(min(chats, lanes)):
            group.create_task(follow())
