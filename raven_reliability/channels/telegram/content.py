"""What a message holds, as text and files."""

import re
from textwrap import indent
from typing import Any

from raven_reliability.channels.reading import Reading, joined, labelled, quoted, string, table
from raven_reliability.channels.telegram.files import REFERENCE

Json = dict[str, Any]

# An animation comes with a `document` too, so the first match wins.
FILES = {
    "photo": "image/jpeg",
    "animation": "video/mp4",
    "video": "video/mp4",
    "video_note": "video/mp4",
    "voice": "audio/ogg",
    "voice_note": "audio/ogg",
    "audio": None,
    "document": None,
    "sticker": None,
}
# For a file that has no name, so that it opens once it is saved.
ENDINGS: dict[str | None, str] = {"image/jpeg": ".jpg", "video/mp4": ".mp4", "audio/ogg": ".ogg", "audio/mpeg": ".mp3"}
# What has no words of its own is named, with these of its fields.
DESCRIBED = {
    "sticker": ("emoji",),
    "venue": ("title", "address"),
    "location": ("latitude", "longitude"),
    "contact": ("first_name", "last_name", "phone_number"),
    "poll": ("question",),
    "dice": ("emoji", "value"),
    "checklist": ("title",),
    "game": ("title",),
    "story": (),
    "paid_media": (),
}
# Other styles change no meaning, and are dropped.
DELIMITERS = {"code": "`", "strikethrough": "~~"}
# Telegram's own notes about a chat, which nobody wrote.
SERVICE = re.compile(
    r"(new|left|delete)_chat_|migrate_|pinned_|(general_)?forum_topic_|video_chat_|chat_owner_|checklist_tasks_"
    r"|poll_option_|suggested_post_(?!info)|(unique_)?gift|connected_website|write_access_|proximity_alert_"
    r"|\w+_(created|changed|completed|added|set|payment)$"
)


class Content(Reading):
    def __init__(self) -> None:
        super().__init__()
        self.mentioned_ids: list[Any] = []  # of those who were mentioned without an @name
        self.begins_with_a_mention = False  # of that kind

    def words(self, message: Json) -> str:
        """What was typed or pasted."""
        rich = self.part(self._blocks, message["rich_message"]) if "rich_message" in message else ""
        return rich or self.part(string, message.get("text") or message.get("caption") or "")

    def extras(self, message: Json) -> str:
        """Take its file, and name whatever else it has beside its words."""
        if "caption" in message and message.keys().isdisjoint(FILES | DESCRIBED):
            self.incomplete = True
        entities = message.get("entities") or message.get("caption_entities")
        named = [self.part(self._file, message), self.part(_describe, message)]
        return joined([*named, self.parts(self._entity, entities, "\n")], "\n")

    def _entity(self, entity: Json) -> str:
        if entity.get("user"):
            self.mentioned_ids.append(entity["user"]["id"])
            self.begins_with_a_mention |= entity.get("offset") == 0
        return f"[link: {entity['url']}]" if entity.get("url") else ""

    def _file(self, holder: Json) -> str:
        """A file's download address holds the token, so the reference is its id."""
        if kind := next((kind for kind in FILES if holder.get(kind)), None):
            file = holder[kind][-1] if kind == "photo" else holder[kind]  # a photo's sizes end with the largest
            type = file.get("mime_type") or FILES[kind]
            self.attach(f"{REFERENCE}{file['file_id']}", type, file.get("file_name") or kind + ENDINGS.get(type, ""))
        return ""

    def _blocks(self, holder: Json) -> str:
        return self.parts(self._block, holder["blocks"])

    def _block(self, block: Json) -> str:
        """One block of a rich message, with the lines that stand above and below it."""
        above, below = self._text(block.get("summary")), map(self._text, [block.get("caption"), block.get("credit")])
        return joined([above, self.part(self._body, block), *below])

    def _body(self, block: Json) -> str:
        match block:
            case {"type": "heading"}:
                return f"{'#' * min(block.get('size', 1), 6)} {self._text(block['text'])}"
            case {"type": "pre"}:
                return f"```{block.get('language', '')}\n{self._text(block['text'])}\n```"
            case {"type": "list"}:
                return self.parts(self._item, block["items"], "\n")
            case {"type": "table"}:
                return table((self._text(cell.get("text")) for cell in row) for row in block["cells"])
            case {"type": "blockquote"}:
                return quoted(self._blocks(block))
            case {"type": "pullquote"}:
                return quoted(self._text(block["text"]))
            case {"type": "divider" | "anchor"}:
                return ""
            case {"type": "map"}:
                return _describe(block)
            case {"type": kind} if kind in FILES:
                return self._file(block)
            case {"blocks": _}:
                return self._blocks(block)
        return self._text(block["text"] if "text" in block else block["expression"])

    def _item(self, item: Json) -> str:
        box = ("[x]" if item.get("is_checked") else "[ ]") if item.get("has_checkbox") else ""
        return joined([item.get("label") or "-", box, indent(self._blocks(item), "  ").lstrip()], " ")

    def _text(self, text: Any) -> str:
        return self.parts(self._span, text, "")

    def _span(self, span: Any) -> str:
        match span:
            case str():
                return span
            case list():
                return self._text(span)
            case {"type": "anchor"}:
                return ""
            case {"alternative_text": str(words)} | {"expression": str(words)}:
                return words
            case {"url": address} | {"email_address": address} | {"phone_number": address}:
                return labelled(self._text(span["text"]), address)
            case {"user": {"id": user}}:
                self.mentioned_ids.append(user)
        delimiter = DELIMITERS.get(span.get("type"), "")
        return joined([delimiter + self._text(span["text"]) + delimiter, self._text(span.get("credit"))], "\n")


def _describe(message: Json) -> str:
    for kind, fields in DESCRIBED.items():
        if kind in message:
            thing = message[kind]
            details = ", ".join(str(thing[field]) for field in fields if field in thing)
            items = [f"- {item['text']}" for item in thing.get("options") or thing.get("tasks") or []]
            return "\n".join([f"[{kind}: {details}]" if details else f"[{kind}]", *items])
    return ""
