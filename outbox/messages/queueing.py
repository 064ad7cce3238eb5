"""Open a delivery and queue what it has to say. The caller holds the conversation's lock."""

from collections.abc import Collection
from functools import partial
from typing import Any

from django.conf import settings

from outbox.base.content import Attachments, check_json, stored
from outbox.base.errors import KeyReused, TooLarge
from outbox.db import clock
from outbox.db.batch import Batch, transition
from outbox.ids import digest
from outbox.messages.conversations import channel_named, conversation_id, create_conversations
from outbox.messages.deliveries import touch
from outbox.messages.states import add_message, supersede
from outbox.models import Conversation, DeliveryRecord, Message
from outbox.transport import MessageType

MOST_SHOWN_WAITING = 10
LONG_TEXT = 64 * 1024  # in characters. Splitting more can take a noticeable time


def open_delivery(batch: Batch, conversation: Conversation, context: dict[str, Any], **fields: Any) -> DeliveryRecord:
    return batch.add(
        DeliveryRecord,
        channel_id=conversation.channel_id,
        conversation_id=conversation.id,
        context=context,
        created_at=batch.now,
        **fields,
    )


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
    """Queue speech at the tail of its lane. It is split here, once, so that a retry repeats no earlier chunk."""
    plan = partial(batch.channels[delivery.channel_id].transport.plan, text, attachments)
    parts = batch.prepare((delivery.channel_id, text, attachments), plan) if len(text) > LONG_TEXT else plan()
    last, each = len(parts) - 1, {"count": len(parts), "size": len(text) // max(len(parts), 1)}
    messages = [
        add_message(batch, delivery, type, part=part, index=index, final=final and index == last, **each)
        for index, part in enumerate(parts)
    ]
    if messages:
        messages[0].key_digest = key_digest
    delivery.ended, delivery.abandoned, delivery.settled_at = final, False, None
    if final or type != MessageType.REPLY:
        withdraw_progress(batch, delivery)
    touch(batch, delivery.id)
    return messages


def say_last(batch: Batch, delivery: DeliveryRecord, text: str = "", attachments: Attachments = ()) -> None:
    """End with a reply or, if there is nothing to say, with `clear`, so that no placeholder is left behind."""
    if text.strip() or attachments:
        say(batch, delivery, MessageType.REPLY, text, attachments, final=True)
    else:
        say(batch, delivery, MessageType.CLEAR, final=True)


def show_progress(batch: Batch, delivery: DeliveryRecord, ahead: int = 0, *, put_off: bool = False) -> None:
    """Record the marks now, before they are placed, so that a crash can never strand one.

    A chat shows them only for the first few of those who wait in a conversation, and typing only for the first. The
    others get theirs by a second call, with `put_off`, when their work begins.
    """
    transport = batch.channels[delivery.channel_id].transport
    crowded = transport.reacts and ahead >= MOST_SHOWN_WAITING
    no_placeholder = ahead > 0 if transport.progress_repeat_seconds else crowded
    if transport.reacts and crowded == put_off:
        add_message(batch, delivery, MessageType.REACTION, showing=Message.Showing.LIVE, due_at=batch.now)
        delivery.marked = True
    if transport.placeholder_after_seconds is not None and no_placeholder == put_off:
        add_message(
            batch,
            delivery,
            MessageType.PROGRESS,
            part=transport.plan(settings.NOTICES.working, ())[0],
            showing=Message.Showing.LIVE,
            due_at=clock.after(batch.now, transport.placeholder_after_seconds),
        )
        delivery.marked = True


def withdraw_progress(batch: Batch, delivery: DeliveryRecord) -> None:
    """Every mark so far has to go. Those of a later run or answer will have higher numbers."""
    if delivery.marked:
        delivery.withdrawn_through = batch.get(Conversation, delivery.conversation_id).last_number


def reopen(batch: Batch, delivery: DeliveryRecord, superseded: Collection[MessageType], ahead: int = 0) -> None:
    """Work starts again and will have an ending of its own, which supersedes unsent speech of some types."""
    batch.flush()  # the last ending may have been queued in this very batch
    for message in batch.load(Message.objects.filter(delivery=delivery, type__in=superseded).exclude(state="sent")):
        # What the agent itself had said still goes, unless it has failed.
        if message.type != MessageType.REPLY or not message.queued_at:
            supersede(message)
    delivery.ended, delivery.abandoned, delivery.settled_at = False, False, None
    show_progress(batch, delivery, ahead)
    touch(batch, delivery.id)


@transition
def announce(
    batch: Batch, channel: str, address: str, key: str, text: str, attachments: Attachments, context: dict[str, Any]
) -> DeliveryRecord:
    """Queue a proactive message, once per key."""
    row = channel_named(batch, channel)
    lane = conversation_id(row, address)
    if not batch.lock([lane], skip_locked=False):
        create_conversations(batch, [(row, address)])
    keys = {"key_digest": digest(lane, key), "content_digest": digest(text, stored(attachments))}
    if known := DeliveryRecord.objects.filter(key_digest=keys["key_digest"]).first():
        if known.content_digest != keys["content_digest"]:
            raise KeyReused("key: already used in this conversation for other content")
        return known
    delivery = open_delivery(batch, batch.get(Conversation, lane), context, **keys)
    say_last(batch, delivery, text, attachments)
    return delivery


def merge_context(delivery: DeliveryRecord, changes: dict[str, Any]) -> None:
    if delivery.erased:  # nothing would erase it a second time
        return
    try:
        delivery.context = check_json(delivery.context | changes)
    except ValueError as error:
        raise TooLarge(f"context: once merged, it {error}") from None


@transition
def amend_context(batch: Batch, delivery_id: str, changes: dict[str, Any]) -> DeliveryRecord:
    delivery = lock_delivery(batch, delivery_id)
    merge_context(delivery, changes)
    return delivery


def lock_delivery(batch: Batch, delivery_id: str) -> DeliveryRecord:
    return batch.lock_rows(DeliveryRecord, [delivery_id])[0]
