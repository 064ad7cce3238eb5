"""Open a delivery and queue what it has to say. The caller holds the conversation's lock."""

from collections.abc import Collection, Sequence
from functools import partial
from typing import Any

from django.conf import settings

from outbox.base.content import Attachments, stored
from outbox.base.errors import KeyReused
from outbox.base.files import safe_name
from outbox.db import queries
from outbox.db.batch import Batch
from outbox.db.transitions import transition
from outbox.files import uses
from outbox.ids import digest
from outbox.messages.adding import add_message
from outbox.messages.conversations import channel_named, conversation_key, create_conversations
from outbox.messages.deliveries import touch
from outbox.messages.progress import show_progress, withdraw_progress
from outbox.messages.states import supersede
from outbox.models import Conversation, DeliveryRecord, Message
from outbox.transport import MessageType, Part, Transport

LONG_TEXT = 64 * 1024  # in characters. Splitting more can take a noticeable time


def open_delivery(batch: Batch, conversation: Conversation, context: dict[str, Any]) -> DeliveryRecord:
    delivery = DeliveryRecord(
        channel_id=conversation.channel_id, conversation_id=conversation.id, context=context, created_at=batch.now
    )
    return batch.add(delivery)


def say(
    batch: Batch,
    delivery: DeliveryRecord,
    type: MessageType,
    text: str = "",
    attachments: Attachments = (),
    *,
    final: bool = False,
    key_digest: str | None = None,
) -> list[Message]:
    """Queue an ordered message. It is split here, once, so that a retry repeats no earlier chunk."""
    parts = _plan(batch, delivery.channel_id, text, attachments, files_first=type == MessageType.QUESTION)
    if final or type != MessageType.REPLY:
        withdraw_progress(batch, delivery)
    messages = [add_message(batch, delivery, type, part) for part in parts]
    for index, message in enumerate(messages):
        message.index, message.count, message.final = index, len(parts), final and index == len(parts) - 1
    if messages:
        messages[0].key_digest = key_digest
    delivery.ended, delivery.abandoned, delivery.settled_at = final, False, None
    touch(batch, delivery.id)
    return messages


def _plan(batch: Batch, channel_id: int, text: str, attachments: Attachments, *, files_first: bool) -> list[Part]:
    """Files follow the text, so that none delays it. A question comes last, since its answer must."""
    if not attachments:
        return _split(batch, channel_id, text, ())
    transport = batch.channels[channel_id].transport
    files = tuple(one for one in attachments if one.id and transport.uploads)
    others = tuple(one for one in attachments if one not in files and (one.url or one.path or one.id))
    lost = [not_sent(transport, one.name, one.missing) for one in attachments if one not in (*files, *others)]
    text = "\n\n".join(filter(None, [text, *lost]))
    words = _split(batch, channel_id, text, others) if text.strip() or others else []
    uploads: list[Part] = [{"text": "", "attachments": [file], "is_file": True} for file in stored(files)]
    return [*uploads, *words] if files_first else [*words, *uploads]


def _split(batch: Batch, channel_id: int, text: str, attachments: Attachments) -> list[Part]:
    """`prepare` rolls back, and an inlined image then gets another id. So no id may be part of its key."""
    plan = partial(batch.channels[channel_id].transport.plan, text, attachments)
    if len(text) > LONG_TEXT and not any(one.id for one in attachments):
        return batch.prepare((channel_id, text, attachments), plan)
    return plan()


def not_sent(transport: Transport, name: str | None, code: str | None) -> str:
    return str(settings.NOTICES.about_file("file_not_sent", transport.as_text(safe_name(name or "")), code or ""))


def ask(batch: Batch, delivery: DeliveryRecord, text: str, attachments: Attachments, choices: Sequence[str]) -> Message:
    """Queue a question. Returns its last part, which carries the choices."""
    transport = batch.channels[delivery.channel_id].transport
    if choices and not transport.has_buttons:
        text += "\n\n" + "\n".join(f"{number}. {transport.as_text(one)}" for number, one in enumerate(choices, 1))
    last = say(batch, delivery, MessageType.QUESTION, text, attachments)[-1]
    if choices:
        last.part = last.part | {"choices": list(choices)}
        if transport.has_buttons:  # they go as an indicator does, with whatever is said or done next
            last.showing, delivery.has_indicators = Message.Showing.LIVE, True
    return last


def say_last(batch: Batch, delivery: DeliveryRecord, text: str = "", attachments: Attachments = ()) -> None:
    """End with a reply or, if there is nothing to say, with `clear`, so that no placeholder is left behind."""
    if text.strip() or attachments:
        say(batch, delivery, MessageType.REPLY, text, attachments, final=True)
    else:
        say(batch, delivery, MessageType.CLEAR, final=True)


def reopen(batch: Batch, delivery: DeliveryRecord, superseded: Collection[MessageType], ahead: int = 0) -> None:
    """Work starts again and will have an ending of its own, which supersedes unsent messages of some types."""
    batch.load(queries.NEVER_SENT(delivery_id=delivery.id))
    for message in batch.held(Message):  # the last ending may have been queued in this very batch
        is_superseded = message.delivery_id == delivery.id and message.type in superseded
        # What the agent itself had said still goes, unless it has failed.
        if is_superseded and (message.type != MessageType.REPLY or not message.queued_at):
            supersede(message)
    delivery.ended, delivery.abandoned, delivery.settled_at = False, False, None
    withdraw_progress(batch, delivery)
    show_progress(batch, delivery, ahead)
    touch(batch, delivery.id)


@transition
def announce(
    batch: Batch, channel: str, address: str, key: str, text: str, attachments: Attachments, context: dict[str, Any]
) -> DeliveryRecord:
    """Queue a proactive message, once per key."""
    row = channel_named(batch, channel)
    conversation_id = conversation_key(row, address)
    if not batch.lock([conversation_id], skip_locked=False):
        create_conversations(batch, [(row, address)])
    # A program that repeats its call uploads its file again, and so gets another id for it.
    files = [file | {"id": ""} if {"id", "name", "size"} <= file.keys() else file for file in stored(attachments)]
    key_digest, content_digest = digest(conversation_id, key), digest(text, files)
    if known := DeliveryRecord.objects.filter(key_digest=key_digest).first():
        if known.content_digest != content_digest:
            raise KeyReused("key: already used in this conversation for other content")
        return known
    delivery = open_delivery(batch, batch.get(Conversation, conversation_id), context)
    delivery.key_digest, delivery.content_digest = key_digest, content_digest
    say_last(batch, delivery, *uses.prepare(batch, delivery, text, attachments))
    return delivery
