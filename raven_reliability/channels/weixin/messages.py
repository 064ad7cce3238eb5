"""Read what a person sent: its words, its files, what it quotes, and the token that lets us reply."""

from datetime import UTC, datetime
from functools import partial
from typing import Any

from outbox.base.content import clean
from raven_reliability.channels.chat import Inlet
from raven_reliability.channels.reading import UNREADABLE, Reading, string
from raven_reliability.channels.strangers import Allows
from raven_reliability.channels.weixin import media
from raven_reliability.channels.weixin.api import Bot, Json
from turns.intake.incoming import Heard, Quote

FROM_A_BOT = 2
TEXT = 1
SILK = 6  # Weixin's own voice codec


class Reader:
    def __init__(self, inlet: Inlet, bot: Bot, allows: Allows) -> None:
        self.inlet, self.bot, self.allows = inlet, bot, allows
        self.note_break()

    def note_break(self) -> None:
        """We could not hear until now."""
        self.began_at = datetime.now(UTC)

    async def read(self, event: Any) -> Heard | None:
        """None if it is not for us. It raises one of `UNREADABLE` if there is nobody whom we could tell."""
        if event.get("message_type") == FROM_A_BOT:
            return None
        # Not `_id`, which may raise: a stranger's message is never an unreadable one.
        which = str([event.get(key) for key in ("message_id", "seq", "create_time_ms")])
        if (person := string(event["from_user_id"])).endswith("@im.bot") or not self.allows(person, which):
            return None
        reading, items, token = Reading(), event.get("item_list"), event.get("context_token")
        text = reading.parts(partial(self._item, reading), items, gap="\n")
        quoting = next((item for item in items if _quotes(item)), None) if isinstance(items, list) else None
        quote = await self._quote(person, quoting["ref_msg"]) if quoting else None
        return reading.heard(
            text,
            mentioned=bool(quote),
            channel=self.inlet.channel,
            conversation=person,
            message_id=self._id(event),
            sender=person,
            direct=True,
            context={"context_token": token} if token and isinstance(token, str) else {},
            quotes=(quote,) if quote else (),
            omitted=bool(quoting and not quote),
            written_at=self._if_it_waited(event.get("create_time_ms")),
        )

    def _id(self, event: Json) -> str:
        if number := event.get("message_id"):
            return str(number)
        return f"{self.bot.login.account}:{event.get('seq') or int(event['create_time_ms'])}"

    def _if_it_waited(self, milliseconds: Any) -> datetime | None:
        """Later messages go undated, so that a clock which differs from Tencent's cannot refuse an answer."""
        if type(milliseconds) is int and 0 < milliseconds < self.began_at.timestamp() * 1000:
            return datetime.fromtimestamp(milliseconds / 1000, UTC)
        return None

    def _item(self, reading: Reading, item: Any) -> str:
        if item["type"] == TEXT:
            return string(item["text_item"].get("text", ""))
        kind = media.KINDS[item["type"]]
        content, name, type = item[kind.key], None, None
        if kind is media.VOICE:
            if content.get("text"):  # Weixin's transcript. Few agents could play the recording
                return string(content["text"])
            name, type = ("voice.silk", "audio/silk") if content.get("encode_type", SILK) == SILK else ("voice", None)
        elif kind is media.VIDEO:
            name, type = "video.mp4", "video/mp4"
        elif kind is media.FILE:
            name = content.get("file_name")
        reading.attach(media.reference(self.bot, kind, content), type, name)
        return ""

    async def _quote(self, person: str, reference: Json) -> Quote | None:
        """Older phones send the quoted message. Newer ones send its id, and at most a summary."""
        reading, item = Reading(), reference.get("message_item")
        text = reading.part(partial(self._item, reading), item) if item else ""
        if quote := reading.quote(text, kind="reply", sender_name=""):
            return quote
        quoted_id = reference.get("svr_id") or (item.get("msg_id") if isinstance(item, dict) else None)
        if quoted_id and (quote := await self.inlet.recall(person, clean(str(quoted_id)))):
            return quote
        try:
            return Reading().quote(string(reference["title"]), kind="reply", sender_name="")
        except UNREADABLE:
            return None


def _quotes(item: Any) -> bool:
    return isinstance(item, dict) and isinstance(item.get("ref_msg"), dict) and bool(item["ref_msg"])
