"""The API of turns."""

from collections.abc import Collection
from datetime import datetime

from django.db.models import Exists, OuterRef, Q, QuerySet
from django.http import HttpRequest
from ninja import Query, Router, Status
from ninja.errors import ValidationError
from pydantic import BaseModel, Field

from outbox.api.access import caller, find, require_channel
from outbox.api.files import require_files
from outbox.base.content import Id, Strict, clean
from outbox.base.errors import Refused
from outbox.db.lock_waits import once_unlocked
from outbox.db.threads import in_thread
from outbox.ids import ID_PATTERN, digest, short_digest
from outbox.messages.conversations import conversation_key
from outbox.models import Channel, DeliveryRecord
from turns.history import newest_with
from turns.intake.accepting import Accepted, accept_one
from turns.intake.incoming import Incoming
from turns.models import CONTENT, Turn
from turns.operations.retry_and_cancel import cancel_turn, retry_turn, withdraw_question
from turns.selections import deliveries_in, sorted_after_reading, turns_in

router = Router(tags=["Turns"])


class DeliverySummary(BaseModel):
    id: str = Field(description="The delivery.")
    state: DeliveryRecord.State = Field(description="`delivered` once the ending has reached the channel.")
    code: str | None = Field(description="Why it last failed or waits, if it does.")
    attempts: int = Field(description="How many sends were tried.")


class TurnStatus(BaseModel):
    id: str = Field(description="The turn.")
    state: Turn.State = Field(description="`awaiting_confirmation` waits for a person, and `reason` says why.")
    reason: str | None = Field(description="A code, such as `question`, `interrupted` or the cause of a failure.")
    runs: int = Field(description="1 at first, and one more for each retry by a person or a client.")
    merged_into: str | None = Field(description="The turn whose run it shares. Its state and delivery are that turn's.")
    delivery: DeliverySummary = Field(description="What is owed to the sender, and how far it has got.")
    accepted_at: datetime = Field(description="When the message was stored.")
    claimed_at: datetime | None = Field(description="When this run was first claimed.")
    ended_at: datetime | None = Field(description="When it completed, failed or was cancelled.")
    deadline_at: datetime | None = Field(description="When the service will give up on the present run or wait.")


class TurnPage(BaseModel):
    items: list[TurnStatus] = Field(description="Newest first.")
    next: str | None = Field(description="Pass it as `after` for the next page.")


class TurnFilters(BaseModel):
    channel: Id | None = Field(None, description="Only this channel's turns.")
    conversation: Id | None = Field(None, description="Only those that were sent with this `conversation`.")
    message_id: Id | None = Field(None, description="Only those that were sent with this `message_id`.")
    state: Turn.State | None = Field(None, description="Only turns in this state.")
    delivery_state: DeliveryRecord.State | None = Field(None, description="Only turns whose delivery is in this state.")
    after: str | None = Field(None, pattern=f"^{ID_PATTERN}$", description="The `next` of the page before.")
    limit: int = Field(100, ge=1, le=1000, description="The most turns on a page.")


class SeenRun(Strict):
    runs: int = Field(ge=0, description="The turn's `runs`, as last seen. It makes a repeat harmless.")


@router.post("/turns", response={200: TurnStatus, 201: TurnStatus})
async def accept_message(request: HttpRequest, body: Incoming) -> Status[TurnStatus]:
    """Store a message. 201 comes after the commit; a repeat gets 200 and the same turn."""
    require_channel(request, body.channel)
    await require_files(request, [*body.attachments, *(one for quote in body.quotes for one in quote.attachments)])
    admission = await accept_one(body, (body.channel, body.conversation))
    if isinstance(admission, Refused):
        raise admission
    assert isinstance(admission, Accepted)
    if admission.turn.merged_into:
        return Status(200, await get_turn(request, admission.turn.id))
    return Status(201 if admission.new else 200, _status(admission.turn, admission.delivery))


@router.get("/turns", response=TurnPage)
async def list_turns(request: HttpRequest, filters: Query[TurnFilters]) -> TurnPage:
    """Newest first."""
    if unknown := request.GET.keys() - TurnFilters.model_fields.keys():  # ignored, it would list too much
        raise ValidationError([{"loc": ["query", clean(min(unknown))], "msg": "is not a filter"}])
    turns, channels = Turn.objects.all(), [filters.channel] if filters.channel else caller(request).channels
    if filters.channel:
        require_channel(request, filters.channel)
    if filters.after:
        last = await find(_visible(request), filters.after)
        turns = turns.filter(Q(accepted_at__lt=last.accepted_at) | Q(id__lt=last.id), accepted_at__lte=last.accepted_at)
    page = await in_thread(_newest, turns, channels, filters, filters.limit + 1)
    items = await _statuses(page[: filters.limit])
    return TurnPage(items=items, next=items[-1].id if len(page) > filters.limit else None)


@router.get("/turns/{id}", response=TurnStatus)
async def get_turn(request: HttpRequest, id: str) -> TurnStatus:
    """How a turn and its delivery stand. It holds no content: the reply comes through the channel."""
    return (await _statuses([await find(_visible(request), id)]))[0]


@router.post("/turns/{id}/cancel", response=TurnStatus)
async def cancel(request: HttpRequest, id: str, body: SeenRun) -> TurnStatus:
    """Stop an unfinished turn, and tell its sender."""
    seen = await find(_visible(request), id)
    await once_unlocked(seen.conversation_id, cancel_turn, seen.id, body.runs, "client")
    return await get_turn(request, id)


@router.post("/turns/{id}/retry", response=TurnStatus)
async def retry(request: HttpRequest, id: str, body: SeenRun) -> TurnStatus:
    """Run an interrupted, failed or cancelled turn again. Its side effects may repeat."""
    seen = await find(_visible(request), id)
    await once_unlocked(seen.conversation_id, retry_turn, seen.id, body.runs)
    return await get_turn(request, id)


@router.post("/turns/{id}/withdraw", response=TurnStatus)
async def withdraw(request: HttpRequest, id: str, body: SeenRun) -> TurnStatus:
    """Fail a turn whose question is open, because what asked it is gone. Any other turn is left as it is."""
    seen = await find(_visible(request), id)
    await once_unlocked(seen.conversation_id, withdraw_question, seen.id, body.runs)
    return await get_turn(request, id)


def _visible(request: HttpRequest) -> QuerySet[Turn]:
    return _without_content(Turn.objects.filter(channel__name__in=caller(request).channels))


def _without_content(turns: QuerySet[Turn]) -> QuerySet[Turn]:
    return turns.select_related("delivery").defer(*CONTENT, "delivery__context")


def _newest(turns: QuerySet[Turn], channels: Collection[str], filters: TurnFilters, limit: int) -> list[Turn]:
    turns = _narrowed(turns.order_by("-accepted_at", "-id"), filters)
    if not filters.message_id or filters.conversation:
        return list(_without_content(turns.filter(channel__name__in=channels))[:limit])
    # Not a join, which leads PostgreSQL to sort all that match. Negated twice, or SQLite may walk the channel.
    ids = list(Channel.objects.filter(name__in=channels).values_list("id", flat=True))
    theirs = turns.exclude(~Q(channel__in=ids))
    return list(_without_content(newest_with(theirs, "message_digest", short_digest(filters.message_id), limit)))


def _narrowed(turns: QuerySet[Turn], filters: TurnFilters) -> QuerySet[Turn]:
    if filters.message_id:
        turns = turns.filter(message_id=filters.message_id)
    if filters.conversation:
        conversation_ids = [conversation_key(channel, filters.conversation) for channel in Channel.objects.all()]
        if filters.message_id:
            turns = turns.filter(key_digest__in=[digest(pk, filters.message_id) for pk in conversation_ids])
        else:
            turns = turns.filter(conversation__in=conversation_ids)
        turns = sorted_after_reading(turns, "accepted_at")
    if filters.delivery_state == DeliveryRecord.State.DELIVERED:
        # Given a join, SQLite would start from the deliveries and sort them all.
        turns = turns.filter(Exists(DeliveryRecord.objects.filter(id=OuterRef("delivery"), state="delivered")))
    elif filters.delivery_state:
        few = deliveries_in(filters.delivery_state, DeliveryRecord.objects.all())
        turns = sorted_after_reading(turns.filter(delivery__in=few), "accepted_at")
    return turns_in(filters.state, turns) if filters.state else turns


async def _statuses(turns: list[Turn]) -> list[TurnStatus]:
    """A merged turn shows the delivery that carries its reply."""
    shared: dict[str | None, DeliveryRecord] = {}
    if firsts := {turn.merged_into for turn in turns if turn.merged_into}:
        found = DeliveryRecord.objects.filter(id__in=Turn.objects.filter(id__in=firsts).values("delivery"))
        shared = await in_thread(lambda: {delivery.turn_id: delivery for delivery in found.defer("context")})
    return [_status(turn, shared.get(turn.merged_into, turn.delivery)) for turn in turns]


def _status(turn: Turn, delivery: DeliveryRecord) -> TurnStatus:
    return TurnStatus(
        id=turn.id,
        state=turn.state,
        reason=turn.reason or None,
        runs=turn.runs,
        merged_into=turn.merged_into,
        delivery=DeliverySummary(
            id=delivery.id, state=delivery.state, code=delivery.code or None, attempts=delivery.attempts
        ),
        accepted_at=turn.accepted_at,
        claimed_at=turn.claimed_at,
        ended_at=turn.ended_at,
        deadline_at=turn.deadline_at,
    )
