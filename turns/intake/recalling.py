"""Look back in a conversation, for a platform that cannot be asked what was said there."""

from typing import Any

from outbox.base.content import Attachment
from outbox.ids import digest
from outbox.messages.conversations import conversation_key
from outbox.models import Channel, Message
from outbox.transport import file_of
from turns.intake.incoming import Quote
from turns.models import Turn

MOST_CONTEXTS_READ = 10


def newest_context(channel: Channel, conversation: str) -> dict[str, Any]:
    """That of the latest message which came with one. It was committed with that message, and is erased with it."""
    latest = Turn.objects.filter(conversation=conversation_key(channel, conversation)).order_by("-number")
    return next(filter(None, latest.values_list("delivery__context", flat=True)[:MOST_CONTEXTS_READ]), {})


def recall(name: str, conversation: str, message_id: str) -> Quote | None:
    """A message that we accepted under this id, or sent with it as the receipt, unless its text has been erased."""
    conversation_id = conversation_key(Channel.objects.get(name=name), conversation)
    if turn := Turn.objects.filter(key_digest=digest(conversation_id, message_id), delivery__erased=False).first():
        # Only their addresses, so that the message which quotes them fetches files of its own.
        files = [{key: file.get(key) for key in ("url", "type", "name")} for file in turn.attachments if "url" in file]
        attachments = tuple(Attachment(**file) for file in files)
        return Quote(kind="reply", sender=turn.sender, text=turn.text, attachments=attachments)
    ours = Message.objects.filter(delivery__conversation=conversation_id, delivery__erased=False, receipt=message_id)
    for part in ours.values_list("part", flat=True)[:1]:
        return Quote(kind="reply", text=file["name"] if (file := file_of(part)) else part.get("text", ""))
    return None
