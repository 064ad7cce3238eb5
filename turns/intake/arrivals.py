"""Read each message of a batch far enough to know which conversations it needs, and lock those."""

from collections.abc import Sequence
from dataclasses import dataclass

from outbox.db.batch import Batch
from outbox.db.queries import KNOWN_CONVERSATIONS
from outbox.ids import digest
from outbox.messages.conversations import channel_named, conversation_key, create_conversations
from outbox.models import Channel, Message
from turns.intake import backlog
from turns.intake.commands import command_in, reach
from turns.intake.incoming import Heard, Incoming, heard


@dataclass(slots=True)
class Arrival:
    message: Incoming
    heard: Heard
    channel: Channel
    sender: str
    conversation_id: str
    key_digest: str
    room: str | None  # as `Turn.room`
    command: str | None = None
    threads: frozenset[str] = frozenset()  # the other conversations that its command reaches

    @property
    def is_message(self) -> bool:
        return not (self.heard.change or self.heard.click)

    @property
    def limit(self) -> backlog.Limit:
        return backlog.commands if self.command or self.heard.unreadable else backlog.waiting


def read(batch: Batch, messages: Sequence[Incoming]) -> list[Arrival]:
    arrivals: list[Arrival] = []
    for message in messages:
        channel, extra = channel_named(batch, message.channel), heard(message)
        conversation_id = conversation_key(channel, message.conversation)
        room = digest(channel.id, extra.room) if extra.room else None
        key_digest = digest(conversation_id, message.message_id)
        arrival = Arrival(message, extra, channel, message.sender or "", conversation_id, key_digest, room)
        if not arrival.is_message:
            _find_its_conversation(batch, arrival, arrivals)
        elif not extra.forwarded and (command := command_in(message.text, channel.transport.commands)):
            arrival.command = command
            if room and not extra.in_thread and command not in reach.ONLY_HERE:
                anyones = command == "stop" and arrival.sender in channel.transport.moderators
                stored = reach.threads_for(command, room, None if anyones else arrival.sender, batch.now)
                arrival.threads = frozenset({*stored, *(one.conversation_id for one in arrivals if one.room == room)})
        arrivals.append(arrival)
    return arrivals


def _find_its_conversation(batch: Batch, arrival: Arrival, earlier: list[Arrival]) -> None:
    """A platform need not say in which thread a button was clicked or a message was deleted."""
    message_id, found = arrival.message.message_id, []
    if arrival.heard.click:
        question = Message.objects.filter(id=arrival.heard.click.question, channel=arrival.channel)
        found = list(question.values_list("conversation", flat=True))
    elif arrival.room:
        in_room = reach.of_note_in(arrival.room, batch.now).filter(message_id=message_id)
        same = [
            one
            for one in earlier
            if one.is_message and (one.room, one.message.message_id) == (arrival.room, message_id)
        ]
        found = [one.conversation_id for one in same] or list(in_room.values_list("conversation", flat=True))
    if found:
        arrival.conversation_id, arrival.key_digest = found[0], digest(found[0], message_id)


def lock(batch: Batch, arrivals: list[Arrival]) -> tuple[set[str], set[str]]:
    """Returns those locked, and those that someone else has locked. It makes none for a message that has no place."""
    wanted = {pk for arrival in arrivals for pk in (arrival.conversation_id, *arrival.threads)}
    if (locked := batch.lock(wanted)) == wanted:
        return locked, set()
    skipped = {pk for (pk,) in KNOWN_CONVERSATIONS(ids=list(wanted - locked))}
    unknown = wanted - locked - skipped
    missing = [
        (arrival.channel, arrival.message.conversation)
        for arrival in arrivals
        if arrival.conversation_id in unknown
        and arrival.is_message
        and (arrival.heard.addressed or arrival.command)
        and arrival.limit.has_place(batch, arrival.channel, arrival.sender)
    ]
    return locked | create_conversations(batch, missing) if missing else locked, skipped
