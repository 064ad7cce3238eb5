"""What a message holds beside its `text`: files, pasted tables, and the messages that it forwards."""

from typing import Any

from outbox.base.content import MAX_TEXT_BYTES
from raven_reliability.channels.reading import LEFT_OUT, Reading, joined, labelled, quoted, string, table
from raven_reliability.channels.slack.downloading import FILE
from raven_reliability.channels.slack.mrkdwn import as_written
from raven_reliability.channels.slack.names import name_in
from turns.intake.incoming import MAX_QUOTES, Quote

Json = dict[str, Any]

FORWARDS = ("is_share", "is_msg_unfurl", "is_reply_unfurl")
PREVIEWS = ("from_url", "original_url", "app_unfurl_url")


class Content(Reading):
    """Someone else's message, read as one text."""

    def whole(self, message: Json) -> str:
        text = as_written(self.part(string, message.get("text") or ""))
        return joined([text, self.extras(message, text), LEFT_OUT if self.incomplete else ""])

    def extras(self, message: Json, text: str) -> str:
        """Take its files, and return what `text` does not say already."""

        def unsaid(block: Json) -> str:
            words = "" if text and block["type"] == "rich_text" else self._block(block)
            return "" if words in text else words

        self.parts(self._file, message.get("files"))
        blocks = self.parts(unsaid, message.get("blocks") or self._forwarded_blocks(message))
        return joined([blocks, self.parts(self._attachment, message.get("attachments"))])

    def _forwarded_blocks(self, attachment: Json) -> list[Any]:
        return [block for one in attachment.get("message_blocks") or [] for block in one["message"].get("blocks") or []]

    def _file(self, file: Json) -> str:
        """A file from another workspace comes with nothing but its id."""
        url = file.get("url_private") or file.get("url_private_download") or f"slack-file:{file['id']}"
        attach = self._link if file.get("is_external") else self.attach
        attach(url, file.get("mimetype"), file.get("name") or file.get("title"))
        return ""

    def _link(self, url: str, type: str | None = None, name: str | None = None) -> None:
        """Its sender chose this address. It may name a file that we can read and they cannot."""
        self.attach(url, type, name, missing="not_shared" if FILE.fullmatch(url) else None)

    def _attachment(self, attachment: Json) -> str:
        if any(map(attachment.get, FORWARDS)):
            return self._forward(attachment)
        if any(map(attachment.get, PREVIEWS)):
            return ""  # Slack made it, from a link that is in the text
        words = self._words(attachment)
        is_pasted = any(block["type"] == "table" for block in attachment.get("blocks") or [])  # the sender's own
        return words if is_pasted or not words else f"[Attached]\n{quoted(words)}"

    def _forward(self, attachment: Json) -> str:
        author = " ".join(_author(attachment).split())
        return joined(
            [f"[Forwarded from {author}]" if author else "[Forwarded]", quoted(self._words(attachment))], "\n"
        )

    def _words(self, attachment: Json) -> str:
        files_before = len(self.files)
        title = attachment.get("title", "")
        title = labelled(title, attachment["title_link"]) if attachment.get("title_link") else title
        fields = [joined([field.get("title"), field.get("value")], ": ") for field in attachment.get("fields") or []]
        text = as_written(joined([attachment.get("pretext", ""), title, attachment.get("text", ""), *fields], "\n"))
        if attachment.get("image_url"):
            self._link(attachment["image_url"])
        words = joined([text, self.extras(attachment, text)])
        if words or len(self.files) > files_before:
            return words
        if attachment.get("blocks") or not attachment.get("fallback"):  # with blocks, it only says "no preview"
            raise ValueError("nothing that we know")
        return as_written(attachment["fallback"])

    def _block(self, block: Any) -> str:
        """A block, or an element of one."""
        match block:
            case None | {"type": "divider" | "actions"}:
                return ""
            case {"type": "table"}:
                return table((self.part(self._block, cell) for cell in row) for row in block["rows"])
            case {"type": "rich_text" | "context"}:
                return self.parts(self._block, block["elements"], "\n")
            case {"type": "rich_text_list"}:
                return self.parts(lambda item: f"- {self._block(item)}", block["elements"], "\n")
            case {"type": "rich_text_quote"}:
                return quoted(self.parts(self._block, block["elements"], ""))
            case {"type": "rich_text_section" | "rich_text_preformatted"}:
                return self.parts(self._block, block["elements"], "")
            case {"type": "section" | "header"}:
                return self.parts(self._block, [block.get("text"), *block.get("fields", [])], "\n")
            case {"type": "mrkdwn"}:
                return as_written(block["text"])
            case {"type": "link"}:
                return labelled(block.get("text", ""), block["url"])
            case {"type": "emoji"}:
                return f":{block['name']}:"
            case {"image_url": url}:
                self._link(url, name=block.get("alt_text"))
                return ""
            case {"user_id": name} | {"usergroup_id": name} | {"range": name}:
                return f"@{name}"
            case {"type": "channel"}:
                return f"#{block['channel_id']}"
            case {"type": "raw_number", "value": number}:
                return str(block.get("text") or number)
        return string(block["text"] if "text" in block else block["fallback"])


class OwnContent(Content):
    """A message to us. What it forwards is kept apart from its sender's words."""

    def __init__(self) -> None:
        super().__init__()
        self.quotes: list[Quote] = []

    def _forward(self, attachment: Json) -> str:
        theirs = Content()
        quote = Quote(
            kind="forward",
            sender=name_in(attachment, "author_id"),
            sender_name=_author(attachment),
            text=theirs._words(attachment),
            attachments=tuple(theirs.files),
        )
        quotes = [*self.quotes, quote]
        if len(quotes) > MAX_QUOTES or sum(len(one.text.encode()) for one in quotes) > MAX_TEXT_BYTES:
            raise ValueError("too much is forwarded")
        self.quotes, self.incomplete = quotes, self.incomplete or theirs.incomplete
        return ""


def _author(attachment: Json) -> str:
    return name_in(attachment, "author_name", "author_subname")
