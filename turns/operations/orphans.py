"""Work whose channel or agent has left the configuration, so that there is no transport or runner for it."""

from collections.abc import Sequence

from django.conf import settings
from django.db.models import Q, QuerySet

from outbox.base.errors import WrongState
from outbox.db.batch import Batch
from outbox.db.transitions import transition
from outbox.messages.deliveries import touch
from outbox.messages.progress import withdraw_progress
from outbox.messages.states import State, move
from outbox.models import Attempt, Channel, Conversation, DeliveryRecord, FileUse, Message
from outbox.sending.outcomes import close_attempt
from turns.lifecycle import endings
from turns.lifecycle.locking import lock_turns
from turns.models import AgentHold, DeferredMessage, Lease, RemoteCancel, Turn
from turns.recovery import hosts
from turns.recovery.heartbeats import is_beating
from turns.selections import unfinished_turns

KINDS = ("channel", "agent")


def configured(kind: str) -> list[str]:
    return list(settings.CHANNELS if kind == "channel" else settings.AGENTS)


def unsettled() -> dict[str, set[str]]:
    """The names of the channels, and of the agents, that have unsettled work."""
    unfinished, owed = unfinished_turns(), Message.objects.filter(queued_at__isnull=False)
    on_channels = (unfinished, owed, DeferredMessage.objects.all())
    channels = {name for rows in on_channels for name in rows.values_list("channel__name", flat=True).distinct()}
    return {"channel": channels, "agent": set(unfinished.values_list("agent", flat=True).distinct())}


def advice() -> str:
    """What to do about each name that is gone, or nothing. Channels come first: an agent's senders are told on them."""
    named = unsettled()
    return "\n".join(
        f"The {kind} {name} still has unsettled work, but is not in {settings.CONFIG_PATH}. "
        f"Put [{kind}s.{name}] back, or run one of:\n"
        f"  raven-reliability rename {kind} {name} NEW_NAME\n"
        f"  raven-reliability abandon {kind} {name}"
        for kind in KINDS
        for name in sorted(named[kind] - {*configured(kind)})
        if not _is_served(kind, name)
    )


def _is_served(kind: str, name: str) -> bool:
    """Whether a running process has it, here or on another host."""
    return is_beating(lambda: max((beat.seen_at for beat in hosts.knowing(kind, name)), default=None))


def check_rename(kind: str, old: str, new: str) -> None:
    if new not in configured(kind):
        raise WrongState(f"the new name is not among the configuration's {kind}s")
    if kind == "channel" and Conversation.objects.filter(channel__name=new).exists():
        raise WrongState("the new channel has conversations of its own, and two channels cannot be merged")


@transition
def rename(batch: Batch, kind: str, old: str, new: str) -> None:
    """Conversations and dedupe keys hang on a channel's row, not on its name, so they and the cursor follow."""
    check_rename(kind, old, new)
    if kind == "channel":
        Channel.objects.filter(name=new).delete()
        Channel.objects.filter(name=old).update(name=new)
    else:
        for model in (Turn, Lease, RemoteCancel, FileUse):
            model.objects.filter(agent=old).update(agent=new)
        AgentHold.objects.filter(id=old).delete()
    batch.note(f"{kind}.renamed", old=old, new=new)


def owed_on(channel: str) -> QuerySet[DeliveryRecord]:
    unfinished = Q(id__in=unfinished_turns().values("delivery"))
    return DeliveryRecord.objects.filter(
        Q(settled_at=None) | Q(failed_at__isnull=False) | unfinished, channel__name=channel
    )


@transition
def abandon_deliveries(batch: Batch, ids: Sequence[str]) -> None:
    """Nothing can be said or cleaned up on their channel. Replies stay, to be redelivered should it return."""
    for delivery in batch.lock_rows(DeliveryRecord, ids):
        delivery.abandoned = True
        withdraw_progress(batch, delivery)
        touch(batch, delivery.id)
    for message in batch.load(Message.objects.filter(delivery__in=ids)):
        if message.queued_at or message.state == State.FAILED:
            message.unknowns += message.is_in_flight
            move(message, State.CANCELLED if message.state == State.LAST_TRY else State.WITHDRAWN)
        if message.showing:
            message.showing = Message.Showing.CLEARED
    for attempt in batch.load(Attempt.objects.filter(message__delivery__in=ids, expires_at__isnull=False)):
        close_attempt(batch, attempt, batch.get(Message, attempt.message_id), "unknown", "abandoned")
    for turn in batch.load(unfinished_turns().filter(delivery__in=ids)):
        endings.abandon(batch, turn)


@transition
def abandon_turns(batch: Batch, ids: Sequence[str]) -> None:
    """Their agent is gone, but their senders can still be told."""
    for turn in lock_turns(batch, ids):
        if not turn.ended_at:
            endings.cancel(batch, turn, "abandoned")
