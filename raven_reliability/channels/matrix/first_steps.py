"""What `init` needs of a homeserver: a token for a password, and no trace of the strangers that it heard."""

import asyncio
from contextlib import suppress
from dataclasses import replace

from aiohttp import ClientError

from outbox.base.section import Finding
from raven_reliability.channels.answers import Refusal
from raven_reliability.channels.chat import Screen
from raven_reliability.channels.matrix.api import Api, string_in

LEAVE_SECONDS = 10


async def log_in(api: Api, screen: Screen) -> str | Finding:
    body = {
        "type": "m.login.password",
        "identifier": {"type": "m.id.user", "user": screen.ask("The bot's user name: ")},
        "password": screen.ask("Its password, which is not kept: ", hidden=True),
        "initial_device_display_name": "raven-reliability",
    }
    try:
        return string_in(await replace(api, token="").call("POST", "login", body=body), "access_token")
    except Refusal as refusal:
        fix = "check the name and the password" if refusal.status == 403 else "check its address, or paste a token"
        return Finding(False, f"the homeserver refused the login ({refusal.code}); {fix}")


async def joined_rooms(api: Api) -> set[str]:
    return set((await api.call("GET", "joined_rooms")).get("joined_rooms", []))


async def leave_strangers(api: Api, rooms_before: set[str], owner: str) -> None:
    """To hear the code we took every invitation. A room that we fail to leave is ignored, as its senders are."""
    with suppress(ClientError, OSError, Refusal):
        async with asyncio.timeout(LEAVE_SECONDS):
            for room in await joined_rooms(api) - rooms_before:
                with suppress(Refusal):
                    if owner not in (await api.call("GET", "rooms", room, "joined_members")).get("joined", {}):
                        await api.call("POST", "rooms", room, "leave", body={})
