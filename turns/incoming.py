"""A message on its way in, from the API or from a channel."""

from outbox.content import Attachments, Context, Id, Label, Strict, Text


class Incoming(Strict):
    channel: Id
    conversation: Id
    message_id: Id
    text: Text
    sender: Label | None = None
    origin: Label | None = None
    attachments: Attachments = ()
    context: Context = {}


class Overheard(Incoming):
    """Said in a group without a mention. It counts only as a chat command or as the answer to our question."""
