"""A question's choices as buttons, and the clicks on them."""

import asyncio
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from aiohttp import ClientError

from raven_reliability.channels.answers import Refusal
from raven_reliability.channels.chat import Inlet
from raven_reliability.channels.discord.api import Api, Json
from raven_reliability.channels.discord.places import snowflake
from raven_reliability.channels.discord.rendering import NO_PINGS
from raven_reliability.channels.reading import UNREADABLE
from turns.intake.incoming import Click

CUSTOM_ID = re.compile(r"choice:([\w-]{1,64}):([0-9]{1,2})", re.ASCII)
ROW, BUTTON, GREY = 1, 2, 2
IN_A_ROW = 5
LONGEST_LABEL = 80  # in UTF-16 units
NO_BUTTONS: Json = {"components": [], "allowed_mentions": NO_PINGS}
SAY_NOTHING, EDIT = 6, 7  # answers to a click
ANSWER_SECONDS = 2  # of the 3 that Discord waits


def rows(question: str, choices: Sequence[str]) -> list[Json]:
    buttons = [
        {"type": BUTTON, "style": GREY, "label": _label(choice), "custom_id": f"choice:{question}:{index}"}
        for index, choice in enumerate(choices)
    ]
    return [{"type": ROW, "components": buttons[at : at + IN_A_ROW]} for at in range(0, len(buttons), IN_A_ROW)]


def click_in(interaction: Any) -> Click | None:
    """None for anything but a click on one of our buttons."""
    match interaction:
        case {"data": {"custom_id": str(custom_id)}} if found := CUSTOM_ID.fullmatch(custom_id):
            return Click(question=found[1], choice=int(found[2]))
    return None


def has_buttons(post: Json, question: str) -> bool:
    return f"choice:{question}:" in str(post.get("components"))


async def acknowledge(api: Api, inlet: Inlet, interactions: list[Any]) -> None:
    """Call once the clicks are stored. Without an answer, Discord tells the person that their click failed."""
    clicks = [(one, click.question) for one in interactions if (click := click_in(one))]
    still_open = await inlet.open_questions([question for _, question in clicks]) if clicks else set()
    await asyncio.gather(*(_answer(api, one, question in still_open) for one, question in clicks))


async def _answer(api: Api, interaction: Json, is_open: bool) -> None:
    answer = {"type": SAY_NOTHING} if is_open else {"type": EDIT, "data": NO_BUTTONS}
    with suppress(Refusal, ClientError, OSError, *UNREADABLE):
        async with asyncio.timeout(ANSWER_SECONDS):
            ids = snowflake(interaction["id"]), interaction["token"]
            await api.call("POST /interactions/{}/{}/callback", *ids, json=answer)


def _label(choice: str) -> str:
    return choice.encode("utf-16-le")[: 2 * LONGEST_LABEL].decode("utf-16-le", "ignore")
