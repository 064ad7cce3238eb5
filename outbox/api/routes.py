"""The API of deliveries, and of attempts on pull channels."""

from datetime import datetime
from typing import Any, Literal

from django.conf import settings
from django.http import HttpRequest
from ninja import Router
from pydantic import BaseModel, Field, RootModel

from outbox.api.access import caller, find, require_channel
from outbox.api.files import require_files
from outbox.api.holders import HolderCalls
from outbox.api.longpoll import MAX_WAIT_SECONDS, WaitingRoom
from outbox.base.content import Attachments, Context, Id, Strict, Text
from outbox.base.errors import Fenced, NotFound
from outbox.db import clock, queries
from outbox.db.lock_waits import once_unlocked
from outbox.db.threads import in_thread
from outbox.messages.context import amend_context
from outbox.messages.conversations import conversation_key
from outbox.messages.queueing import announce
from outbox.models import ADAPTER, Channel, DeliveryRecord
from outbox.sending.attempts import claim_sends, ready_channels, start_attempts
from outbox.sending.calls import marked_as_repeat, policy_for
from outbox.sending.outcomes import record_outcomes
from outbox.sending.payload import payload_data, payload_type
from outbox.transport import Outcome, Outgoing

router = Router(tags=["Deliveries"])
waiting_room = WaitingRoom(lambda _, now: [channel.name for channel in ready_channels(now)])
starts: HolderCalls[None, float | None] = HolderCalls(
    "attempt", queries.OWNERS_OF_ATTEMPTS, lambda calls: start_attempts([pk for pk, _ in calls])
)
outcomes: HolderCalls[Outcome, bool] = HolderCalls("attempt", queries.OWNERS_OF_ATTEMPTS, record_outcomes)


class ProactiveMessage(Strict):
    channel: Id = Field(description="A channel that this token may touch.")
    conversation: Id = Field(description="The chat to send it to.")
    key: Id = Field(description="Your id for the message, unique within its conversation.")
    text: Text = Field(description="What to say, up to 1 MiB.")
    attachments: Attachments = Field((), description="Stored files, each by its `id`, or references.")
    context: Context = Field({}, description="Any JSON object, up to 64 KiB. It goes along with each send.")


class ContextChanges(RootModel[Context]):
    """Keys to set. `{"context": {...}}` means the same as its inner object."""

    @property
    def keys(self) -> dict[str, Any]:
        wrapped = self.root.keys() == {"context"} and isinstance(self.root["context"], dict)
        return self.root["context"] if wrapped else self.root


class DeliveryStatus(BaseModel):
    id: str = Field(description="The delivery.")
    turn_id: str | None = Field(description="The turn that it answers. A proactive message has none.")
    state: DeliveryRecord.State = Field(description="`delivered` once all of it has reached the channel.")
    code: str | None = Field(description="Why it last failed or waits, if it does.")
    attempts: int = Field(description="How many sends were tried.")
    created_at: datetime = Field(description="When it was stored.")
    settled_at: datetime | None = Field(description="When it was delivered, failed or was withdrawn.")

    @classmethod
    def of(cls, row: DeliveryRecord) -> "DeliveryStatus":
        return cls(**{name: getattr(row, name) for name in cls.model_fields} | {"code": row.code or None})


class Poll(Strict):
    limit: int = Field(1, ge=1, le=1000, description="The most items to claim.")
    wait: float = Field(0, ge=0, le=MAX_WAIT_SECONDS, description="Seconds to wait for work.")


class AttemptPoll(Poll):
    channel: Id = Field(description="A pull channel that this token may touch.")
    limit: int = Field(10, ge=1, le=1000, description="The most items to claim.")


class ClaimedAttempt(BaseModel):
    id: str = Field(description="The attempt.")
    key: str = Field(description="The same on every try of this message.")
    type: Literal["reply", "question", "notice", "clear", "progress"] = Field(
        description="`progress` is a placeholder or a draft. `clear` is an ending with nothing to say."
    )
    data: dict[str, Any] = Field(description="What to send, and where: `conversation`, `text`, `attachments` and more.")
    maybe_sent: bool = Field(description="An earlier try had an unknown outcome.")
    expires_in: float = Field(description="Seconds left in which to call `start`.")


class ClaimedAttempts(BaseModel):
    items: list[ClaimedAttempt] = Field(description="At most one for each conversation.")


class AttemptStatus(BaseModel):
    id: str = Field(description="The attempt.")
    expires_in: float = Field(0, description="Seconds left in which to send.")


@router.post("/deliveries", response=DeliveryStatus)
async def send_proactive_message(request: HttpRequest, body: ProactiveMessage) -> DeliveryStatus:
    """Queue a message that answers no turn. A repeat of its key gives the same delivery."""
    require_channel(request, body.channel)
    await require_files(request, body.attachments)
    channel, _ = await in_thread(Channel.objects.get_or_create, name=body.channel)
    message = body.channel, body.conversation, body.key, body.text, body.attachments, body.context
    return DeliveryStatus.of(await once_unlocked(conversation_key(channel, body.conversation), announce, *message))


@router.get("/deliveries/{id}", response=DeliveryStatus)
async def get_delivery(request: HttpRequest, id: str) -> DeliveryStatus:
    """Whether a reply or a proactive message has reached its channel."""
    return DeliveryStatus.of(await _delivery(request, id))


@router.patch("/deliveries/{id}/context", response=DeliveryStatus)
async def merge_into_context(request: HttpRequest, id: str, body: ContextChanges) -> DeliveryStatus:
    """Set some keys of the context, atomically. Later sends carry the result."""
    delivery = await _delivery(request, id)
    return DeliveryStatus.of(await once_unlocked(delivery.conversation_id, amend_context, delivery.id, body.keys))


@router.post("/attempts", response=ClaimedAttempts)
async def claim_attempts(request: HttpRequest, body: AttemptPoll) -> dict[str, Any]:
    """Claim messages to send on a pull channel."""
    require_channel(request, body.channel)
    if not settings.CHANNELS[body.channel].pulled:
        raise NotFound("channel: it is not a pull channel")

    def claim() -> list[Outgoing]:
        now = clock.now()
        ready = [channel for channel in ready_channels(now) if channel.name == body.channel]
        return claim_sends(ready[0], ADAPTER, body.limit, now) if ready else []

    messages = await waiting_room.poll(request, body.channel, claim, body.wait)
    return {"items": [_claimed(message) for message in messages]}


@router.post("/attempts/{id}/start", response=AttemptStatus)
async def start_sending(request: HttpRequest, id: str) -> AttemptStatus:
    """Call just before the send. On 409, do not send."""
    seconds = await starts(id, None, _pull_channels(request))
    if seconds is None:
        raise Fenced("this claim has ended; do not send")
    return AttemptStatus(id=id, expires_in=seconds)


@router.post("/attempts/{id}/result", response=AttemptStatus)
async def report_result(request: HttpRequest, id: str, body: Outcome) -> AttemptStatus:
    """Say how the send ended. `sent` is taken however late it comes."""
    if not await outcomes(id, body, _pull_channels(request)):
        raise Fenced("this claim has already ended another way")
    return AttemptStatus(id=id)


async def _delivery(request: HttpRequest, pk: str) -> DeliveryRecord:
    return await find(DeliveryRecord.objects.filter(channel__name__in=caller(request).channels), pk)


def _pull_channels(request: HttpRequest) -> list[str]:
    return [name for name in caller(request).channels if settings.CHANNELS[name].pulled]


def _claimed(message: Outgoing) -> dict[str, Any]:
    transport = settings.CHANNELS[message.channel]
    if message.maybe_sent and policy_for(transport, message.type, bool(message.target)) == "mark":
        message = marked_as_repeat(message)
    return {
        "id": message.attempt_id,
        "key": message.revision_key,
        "type": payload_type(message),
        "data": payload_data(message, transport.length_limit),
        "maybe_sent": message.maybe_sent,
        "expires_in": settings.LEASE_SECONDS,
    }
