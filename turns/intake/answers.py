"""Whether a message answers a turn's question. Words written before it could be seen must never pass for consent."""

from datetime import datetime

from django.db.models import Min, Q
from django.db.models.functions import Coalesce

from outbox.db.batch import Batch
from outbox.models import Attempt, Message
from turns.intake.arrivals import Arrival
from turns.lifecycle import questions
from turns.models import RefusedMessage, Turn
from turns.runners.messages import said


def take_click(batch: Batch, arrival: Arrival, asking: Turn | None) -> None:
    """A stranger's click, a second click and a click on an old question change nothing."""
    click = arrival.heard.click
    if click and asking and click.question == asking.question_message_id and _is_open_to(batch, arrival, asking):
        for choice in questions.choices_of(asking)[click.choice : click.choice + 1]:
            answer = said(asking.id, arrival.sender, choice, [], arrival.message.stored_about())
            questions.take_answer(batch, asking, answer)


def _is_open_to(batch: Batch, arrival: Arrival, asking: Turn) -> bool:
    expired = asking.deadline_at and asking.deadline_at <= batch.now  # though no worker has swept it yet
    return not expired and arrival.sender in (asking.sender, *arrival.channel.transport.moderators)


def may_answer(batch: Batch, arrival: Arrival, asking: Turn) -> bool:
    heard = arrival.heard
    if not asking.question_message_id or not _is_open_to(batch, arrival, asking) or heard.forwarded or heard.for_others:
        return False
    if arrival.message.quotes and not (arrival.message.text.strip() or arrival.message.attachments):
        return False
    if not (shown_at := _may_show_from(asking.question_message_id)):
        return False
    if heard.written_at and heard.written_at < shown_at:
        return False
    # An answer needs no room, so a message that was once refused was written while nothing was asked.
    return not RefusedMessage.objects.filter(id=arrival.key_digest).exists()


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
