"""What a message holds beside its `text`: files, pasted tables, and the messages that it forwards."""

from typing import Any

from raven_reliability.channels.reading import Reading, forwarded, joined, labelled, quoted, string, table
from raven_reliability.channels.slack.mrkdwn import as_written

Json = dict[str, Any]

FORWARDS = ("is_share", "is_msg_unfurl", "is_reply_unfurl")
PREVIEWS = ("from_url", "original_url", "app_unfurl_url")


class Content(Reading):
    has_a_forward = False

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
        url = file.get("url_private") or file.get("url_private_download") or file.get("permalink")
        self.attach(url or f"slack-file:{file['id']}", file.get("mimetype"), file.get("name") or file.get("title"))
        return ""

    def _attachment(self, attachment: Json) -> str:
        is_forward, files_before = any(map(attachment.get, FORWARDS)), len(self.files)
        if not is_forward and any(map(attachment.get, PREVIEWS)):
            return ""  # Slack made it, from a link that is in the text
        fields = [joined([field.get("title"), field.get("value")], ": ") for field in attachment.get("fields") or []]
        text = as_written(joined([*(attachment.get(key, "") for key in ("pretext", "title", "text")), *fields], "\n"))
        if attachment.get("image_url"):
            self.attach(attachment["image_url"])
        whole = joined([text, self.extras(attachment, text)])
        if not whole and len(self.files) == files_before:
            raise ValueError("nothing that we know")
        if is_forward:
            self.has_a_forward = True
            return forwarded(attachment.get("author_name") or attachment.get("author_subname"), whole)
        return f"[Attached]\n{quoted(whole)}" if text else whole  # a pasted table has no text, and is the sender's own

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
                self.attach(url, name=block.get("alt_text"))
                return ""
            case {"user_id": name} | {"usergroup_id": name} | {"range": name}:
                return f"@{name}"
            case {"type": "channel"}:
                return f"#{block['channel_id']}"
            case {"type": "raw_number", "value": number}:
                return str(block.get("text") or number)
        return string(block["text"] if "text" in block else block["fallback"])
