"""Send one message, which uses up one of the replies that its reader's last message allows."""

import re

from outbox.transport import Outcome, Outgoing
from raven_reliability.channels.weixin import media, rendering
from raven_reliability.channels.weixin.api import Bot, Json
from raven_reliability.channels.weixin.messages import FROM_A_BOT, TEXT

FINISHED = 2
MESSAGE_ID = re.compile(r"[0-9]{1,20}")


async def post(bot: Bot, message: Outgoing) -> Outcome:
    """Without a context token it is tried all the same, as Tencent's own client does."""
    sending = {
        "from_user_id": "",
        "to_user_id": message.conversation,
        # The same on every try, in case iLink drops repeats. It does not say that it does.
        "client_id": message.revision_key,
        "message_type": FROM_A_BOT,
        "message_state": FINISHED,
        "item_list": [await media.item_for(bot, message) if message.file else _words(message)],
    }
    if token := message.context.get("context_token"):
        sending["context_token"] = token
    receipt = str((await bot.call("sendmessage", msg=sending)).get("message_id"))
    return Outcome(outcome="sent", receipt=receipt if MESSAGE_ID.fullmatch(receipt) else None)


def _words(message: Outgoing) -> Json:
    return {"type": TEXT, "text_item": {"text": rendering.render(message.part["text"], message.preface)}}
