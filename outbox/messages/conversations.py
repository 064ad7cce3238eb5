"""Find or make the rows for configured channels and their conversations."""

from collections.abc import Iterable

from outbox.db.batch import Batch
from outbox.ids import digest
from outbox.models import Channel, Conversation


def register_channels(names: Iterable[str]) -> None:
    Channel.objects.bulk_create([Channel(name=name) for name in sorted(names)], ignore_conflicts=True)


def channel_named(batch: Batch, name: str) -> Channel:
    for channel in batch.channels.values():
        if channel.name == name:
            return channel
    register_channels([name])
    (channel,) = batch.load(Channel.objects.filter(name=name))
    batch.channels[channel.id] = channel
    return channel


def conversation_key(channel: Channel, address: str) -> str:
    return digest(channel.id, address)


def create_conversations(batch: Batch, addresses: Iterable[tuple[Channel, str]]) -> set[str]:
    """Make and lock conversations that `lock` did not find. A racing process may have made them first."""
    wanted = {conversation_key(channel, address): (channel, address) for channel, address in addresses}
    rows = [Conversation(id=pk, channel=channel, address=address) for pk, (channel, address) in sorted(wanted.items())]
    Conversation.objects.bulk_create(rows, ignore_conflicts=True)
    return batch.lock(list(wanted), skip_locked=False)
