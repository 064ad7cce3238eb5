"""Whether a message answers a turn's question. Words written before it could be seen must never pass for consent."""

from datetime import datetime

from django.db.models import Min, Q
from django.db.models.functions import Coalesce

from outbox.db.batch import Batch
from outbox.models import Attempt, Message
from turns.intake.incoming import Heard, Incoming
from turns.models import RefusedMessage, Turn


def is_answer(batch: Batch, message: Incoming, key_digest: str, asking: Turn) -> bool:
    if not asking.question_message_id or asking.sender != (message.sender or ""):
        return False
    if isinstance(message, Heard) and message.forwarded:
        return False
    if asking.deadline_at and asking.deadline_at <= batch.now:  # expired, though no worker has swept it yet
        return False
    if not (shown_at := _may_show_from(asking.question_message_id)):
        return False
    if isinstance(message, Heard) and message.written_at and message.written_at < shown_at:
        return False
    # An answer needs no room, so a message that was once refused was written while nothing was asked.
    return not RefusedMessage.objects.filter(id=key_digest).exists()


def _may_show_from(question_id: str) -> datetime | None:
    """When the first try began that the platform did not refuse."""
    may_be_seen = Q(outcome__in=["sent", "unknown"]) | Q(closed_at=None, started_at__isnull=False)
    tries = Attempt.objects.filter(may_be_seen, message=question_id)
    shown_at: datetime | None = tries.aggregate(at=Min(Coalesce("started_at", "claimed_at")))["at"]
    return shown_at


def never_got_through(batch: Batch, asking: Turn) -> bool:
    """Nobody can answer such a question, so it must not keep its queue waiting for a day."""
    question = batch.get(Message, asking.question_message_id) if asking.question_message_id else None
    return question is not None and question.queued_at is None and not question.may_be_seen
