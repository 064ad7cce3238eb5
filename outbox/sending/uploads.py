"""What is particular to a message that is a file: keeping its attempt, its steps, and its refusal."""

from collections.abc import Collection
from datetime import datetime

from outbox.base.content import Attached
from outbox.db import clock
from outbox.db.batch import Batch
from outbox.db.isolation import update_unlocked
from outbox.messages.queueing import not_sent
from outbox.messages.states import State, move, post_anew
from outbox.models import Attempt, Message
from outbox.transport import Step


def renew(attempt_ids: Collection[str], now: datetime, seconds: float) -> list[str]:
    """A worker's upload is renewed while it goes on, so that after a crash nobody waits for its whole time limit.

    Returns those that have lapsed meanwhile. They must stop, or they could land after their resend.
    """
    attempts = Attempt.objects.filter(id__in=attempt_ids)
    update_unlocked(attempts.filter(expires_at__isnull=False), expires_at=clock.after(now, seconds))
    return list(attempts.filter(expires_at=None).values_list("id", flat=True))


def take_step(batch: Batch, message: Message, step: Step) -> None:
    """No try so far has shown anything, so none has to be looked for."""
    message.part = message.part | {"step": step.done}
    post_anew(message)
    message.lands_by = None
    move(message, State.PENDING, "", batch.now)


def name_instead(batch: Batch, message: Message, file: Attached, code: str) -> None:
    """The platform will not take it. The pending message becomes a notice, and the rest of the reply goes on."""
    transport = batch.channels[message.channel_id].transport
    (notice, *_) = transport.plan(not_sent(transport, file["name"], code), ())
    message.part = notice | {"instead_of": [message.part, message.unknowns]}
    message.counted_resends, message.signs_seen = 0, None
    message.revision += 1  # other words need another idempotency key
    post_anew(message)
    message.code, message.due_at = code, batch.now


def put_file_back(message: Message) -> None:
    """Its notice was refused as well, so the file was not the cause. A redelivery has to send the file."""
    if "instead_of" in message.part:
        message.part, message.unknowns = message.part["instead_of"]
        message.revision += 1
