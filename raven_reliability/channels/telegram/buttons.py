"""A question's choices as buttons, and the clicks on them."""

import asyncio
import re
from collections.abc import Sequence
from typing import Any

from raven_reliability.channels.chat import Inlet
from raven_reliability.channels.telegram.api import Bot
from raven_reliability.channels.telegram.content import Json
from turns.intake.incoming import Click

NO_BUTTONS: Json = {"inline_keyboard": []}
DATA = re.compile(r"choice:([\w-]{1,54}):([0-9]{1,2})", re.ASCII)  # a button holds 64 bytes


def keyboard(question: str, choices: Sequence[str]) -> Json:
    """One to a row, since Telegram cuts labels short to fit them side by side."""
    rows = [[{"text": choice, "callback_data": f"choice:{question}:{index}"}] for index, choice in enumerate(choices)]
    return {"inline_keyboard": rows}


def click_in(query: Json) -> Click | None:
    """None for a button that is not ours."""
    found = DATA.fullmatch(str(query.get("data")))
    return Click(question=found[1], choice=int(found[2])) if found else None


def _question_on(message: Any) -> str | None:
    """By the buttons that it shows. A click's own data is whatever the clicker's client chose to send."""
    match message:
        case {"reply_markup": {"inline_keyboard": [[{"callback_data": str(data)}, *_], *_]}}:
            return found[1] if (found := DATA.fullmatch(data)) else None
    return None


async def acknowledge(bot: Bot, inlet: Inlet, updates: list[Any]) -> None:
    """Call once the clicks are stored. Each button's spinner stops, and a closed question loses its buttons.

    A closed question's cleanup removes them too, but cannot reach a copy whose id we never learned.
    """
    queries, clicked = [], {}
    for update in updates:
        match update:
            case {"callback_query": {"id": query_id} as query}:
                queries.append(query_id)
                match query.get("message"), _question_on(query.get("message")):
                    case {"chat": {"id": int(chat_id)}, "message_id": int(number)}, str(question):
                        clicked[chat_id, number] = question
    still_open = await inlet.open_questions(list(clicked.values())) if clicked else set()
    await asyncio.gather(
        *(bot.try_call("answerCallbackQuery", callback_query_id=query_id) for query_id in queries),
        *(
            bot.try_call("editMessageReplyMarkup", chat_id=chat_id, message_id=number, reply_markup=NO_BUTTONS)
            for (chat_id, number), question in clicked.items()
            if question not in still_open
        ),
    )
