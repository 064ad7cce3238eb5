"""Erase old content, and later delete old rows. Nothing unsettled is touched, nor a delivery that failed."""

from collections.abc import Callable

from django.conf import settings
from django.contrib.admin.models import LogEntry
from django.db import transaction
from django.db.models import Exists, OuterRef, QuerySet

from outbox.db import clock, wiping
from outbox.db.batch import Batch
from outbox.db.transitions import transition
from outbox.files import uses
from outbox.models import Conversation, DeliveryRecord, Message
from turns.models import Fetch, RemoteCancel, Step, Turn
from turns.recovery.hosts import longest_retention

BATCH_SIZE = 100
MIGRATION_COPY_DAYS = 1  # time to see that an upgrade works
Deliveries = QuerySet[DeliveryRecord]


def to_erase() -> Deliveries:
    return _settled_for(longest_retention("text_days")).filter(erased=False)


def to_delete() -> Deliveries:
    return _settled_for(longest_retention("record_days"))


def erase_some() -> int:
    erased = _some(to_erase, _erase)
    if erased < BATCH_SIZE:  # the last batch for now
        transaction.on_commit(_clean_files)
    return erased


def delete_some() -> int:
    return _some(to_delete, _delete)


def _clean_files() -> None:
    for copy in wiping.migration_copies(min(settings.RETENTION.text_days, MIGRATION_COPY_DAYS) * 86400):
        copy.unlink(missing_ok=True)
    wiping.wipe_if_cheap()


def _settled_for(days: float) -> Deliveries:
    cutoff = clock.after(clock.now(), -days * 86400)
    # An operator can withdraw a delivery, which settles it, while its turn goes on.
    unfinished = Turn.objects.filter(delivery=OuterRef("pk"), ended_at=None)
    # A merged turn goes together with the one whose run it shares, since a retry needs all of their messages.
    merged = Turn.objects.filter(delivery=OuterRef("pk"), merged_into__isnull=False)
    held_back = Turn.objects.filter(merged_into=OuterRef("turn_id"), delivery__settled_at=None)
    # `created_at` adds nothing but its index.
    return DeliveryRecord.objects.filter(
        ~Exists(unfinished),
        ~Exists(merged),
        ~Exists(held_back),
        created_at__lt=cutoff,
        settled_at__lt=cutoff,
        failed_at=None,
    )


def _some(due: Callable[[], Deliveries], change: Callable[[list[str]], None]) -> int:
    """Look without a transaction, so that finding nothing takes no lock."""
    conversation_ids = dict(due().order_by("created_at").values_list("id", "conversation")[:BATCH_SIZE])
    return _change_if_still_due(conversation_ids, due, change) if conversation_ids else 0


@transition
def _change_if_still_due(
    batch: Batch, conversation_ids: dict[str, str], due: Callable[[], Deliveries], change: Callable[[list[str]], None]
) -> int:
    locked = batch.lock(set(conversation_ids.values()))
    still_due = due().filter(id__in=conversation_ids, conversation__in=locked)  # a retry may have reopened one
    ids = list(still_due.values_list("id", flat=True))
    # The wish to stop a turn holds a copy of its handle. Its agent may be gone, or a pull worker that never asks.
    cancelling = [name for name, runner in settings.AGENTS.items() if runner.cancels]
    turns = DeliveryRecord.objects.filter(id__in=ids).values("turn_id")
    RemoteCancel.objects.filter(turn_id__in=turns).exclude(agent__in=cancelling).delete()
    change([*ids, *Turn.objects.filter(merged_into__in=turns).values_list("delivery", flat=True)])
    wiping.note_erasure()
    return len(ids)


def _erase(ids: list[str]) -> None:
    uses.end_uses(ids)
    Fetch.objects.filter(turn__delivery__in=ids).delete()
    Step.objects.filter(turn__delivery__in=ids).update(key="", result="", answers_digest="")
    Turn.objects.filter(delivery__in=ids).update(
        text="",
        attachments=[],
        about=None,
        prompt="",
        reply="",
        handle=None,
        take_key="",
        question="",
        question_rules=None,
        answer=None,
        answers_digest="",
    )
    Message.objects.filter(delivery__in=ids).update(part={}, receipt=None)  # a program's may echo anything
    DeliveryRecord.objects.filter(id__in=ids).update(context={}, erased=True)


def _delete(ids: list[str]) -> None:
    deliveries = DeliveryRecord.objects.filter(id__in=ids)
    owners = list(deliveries.values_list("turn_id", "conversation"))
    LogEntry.objects.filter(object_id__in=[*ids, *(turn for turn, _ in owners if turn)]).delete()
    uses.end_uses(ids)
    deliveries.delete()
    in_use = DeliveryRecord.objects.filter(conversation=OuterRef("pk"))
    # Without its row, a conversation that had a /new would go back to its first session.
    unused = Conversation.objects.filter(~Exists(in_use), session_from=0)
    unused.filter(id__in=[conversation_id for _, conversation_id in owners]).delete()
