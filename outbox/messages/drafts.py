"""Change what a placeholder says. It stays one row, which is overwritten and queued again."""

from collections.abc import Collection
from datetime import datetime

from django.conf import settings

from outbox.db import clock, queries
from outbox.db.batch import Batch
from outbox.messages.progress import add_placeholder
from outbox.messages.states import State, queue_again
from outbox.models import DeliveryRecord, Message
from outbox.transport import MessageType, Part


def placeholders(batch: Batch, delivery_ids: Collection[str]) -> dict[str, Message]:
    """The placeholder that is still wanted, of each of these deliveries that has one."""
    batch.load(queries.SHOWING_INDICATORS(delivery_ids=list(delivery_ids)))
    return {
        message.delivery_id: message
        for message in batch.held(Message)
        if message.type == MessageType.PROGRESS
        and message.delivery_id in delivery_ids
        and message.showing == Message.Showing.LIVE
        and message.number > batch.get(DeliveryRecord, message.delivery_id).withdrawn_through
    }


def show_working(batch: Batch, delivery_ids: set[str]) -> None:
    """Their work has begun. A turn that had no placeholder while it waited gets one now."""
    found = placeholders(batch, delivery_ids)
    for pk in delivery_ids:
        delivery = batch.get(DeliveryRecord, pk)
        transport = batch.channels[delivery.channel_id].transport
        if (seconds := transport.placeholder_after_seconds) is None:
            continue
        if not (placeholder := found.get(pk)):
            add_placeholder(batch, delivery, settings.NOTICES.working, seconds)
        elif transport.drafts and not is_draft(placeholder.part):
            _redraw(batch, placeholder, transport.plan(settings.NOTICES.working, ())[0])
            if placeholder.due_at and not placeholder.first_tried_at:
                placeholder.due_at = clock.after(placeholder.created_at, seconds)


def show_waiting(batch: Batch, delivery_ids: set[str]) -> None:
    """Their agent did not take the work, or lost it, so it waits again."""
    for placeholder in placeholders(batch, delivery_ids).values():
        _redraw(
            batch, placeholder, batch.channels[placeholder.channel_id].transport.plan(settings.NOTICES.waiting, ())[0]
        )


def show_drafts(batch: Batch, drafts: dict[str, Part]) -> None:
    """For each delivery, set its `draft`, its `activity` or both."""
    found = placeholders(batch, drafts)
    for pk, changes in drafts.items():
        placeholder = found.get(pk) or add_placeholder(
            batch, batch.get(DeliveryRecord, pk), settings.NOTICES.working, 0
        )
        before = placeholder.part if is_draft(placeholder.part) else {"draft": "", "activity": ""}
        _redraw(batch, placeholder, before | changes)


def is_draft(part: Part) -> bool:
    """A draft is stored as its run gave it, and shaped for its channel only when it is sent."""
    return "draft" in part


def _redraw(batch: Batch, placeholder: Message, part: Part) -> None:
    if part == placeholder.part:
        return
    placeholder.part, placeholder.size, placeholder.outdated = part, len(part.get("draft", "")), True
    placeholder.revision += 1
    if placeholder.state == State.SENT:
        redraw_soon(batch, placeholder)
    elif placeholder.due_at and placeholder.sent_at and not placeholder.code:  # it only waits to repeat its typing
        placeholder.due_at = min(placeholder.due_at, _next_draft_at(batch, placeholder))


def redraw_soon(batch: Batch, placeholder: Message) -> None:
    queue_again(placeholder, batch.now, _next_draft_at(batch, placeholder))


def _next_draft_at(batch: Batch, placeholder: Message) -> datetime:
    seconds = batch.channels[placeholder.channel_id].transport.draft_every_seconds
    return max(batch.now, clock.after(placeholder.drafted_at, seconds)) if placeholder.drafted_at else batch.now
