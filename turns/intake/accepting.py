"""Accept messages. Acknowledge one only after `accept` has returned."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from django.conf import settings

from outbox.base.content import stored
from outbox.base.errors import BacklogFull, KeyReused, OverShare, Refused
from outbox.db.batch import Batch
from outbox.db.group_commit import GroupCommit
from outbox.db.queries import KNOWN_CONVERSATIONS
from outbox.db.transitions import SKIPPED, Skipped, transition
from outbox.ids import digest
from outbox.messages.conversations import channel_named, conversation_key, create_conversations
from outbox.messages.progress import show_progress
from outbox.messages.queueing import open_delivery
from outbox.models import Channel, Conversation, DeliveryRecord
from outbox.sending.holds import hear_from
from outbox.sending.resending import note_heard
from turns.intake import backlog
from turns.intake.answers import is_answer, never_got_through
from turns.intake.chat_commands import command_in, has_something_to_stop, obey
from turns.intake.incoming import Author, Heard, Incoming, is_addressed, is_unreadable
from turns.lifecycle import endings
from turns.lifecycle.locking import delivery_of
from turns.lifecycle.states import begin_run
from turns.models import Turn
from turns.queries import REPEATED_OR_ASKING


@dataclass(frozen=True)
class Accepted:
    turn: Turn
    delivery: DeliveryRecord
    new: bool


# None for an overheard message that was not for us.
Admission = Accepted | Refused | None

FULL = "channel: too many turns are waiting; try later"


@dataclass(slots=True)
class _Arrival:
    message: Incoming
    conversation_id: str
    key_digest: str
    command: str | None

    @property
    def room(self) -> backlog.Room:
        return backlog.commands if self.command or is_unreadable(self.message) else backlog.waiting


@transition
def accept(batch: Batch, messages: Sequence[Incoming], refused: Collection[Author] = ()) -> list[Admission | Skipped]:
    """Store messages, in order, once each. One that is refused or skipped holds up no other conversation.

    `refused` names those who have an earlier message still to get in. Their later ones must not pass it.
    """
    arrivals, behind = [_arrival(batch, message) for message in messages], set(refused)
    locked, skipped = _lock_conversations(batch, arrivals)
    found = REPEATED_OR_ASKING(key_digests=[arrival.key_digest for arrival in arrivals], conversation_ids=list(locked))
    known = {turn.key_digest: turn for turn in batch.load(found)}
    asking = {turn.conversation_id: turn for turn in known.values() if turn.question_message_id}

    admissions: list[Admission | Skipped] = []
    for arrival in arrivals:
        admission: Admission | Skipped
        if arrival.key_digest in known:
            admission = _repeat(batch, arrival.message, known[arrival.key_digest])
        elif arrival.conversation_id in locked:
            admission = _admit(batch, arrival, asking.get(arrival.conversation_id), arrival.message.author in behind)
        else:
            admission = SKIPPED if arrival.conversation_id in skipped else _refuse(batch, arrival)
        if isinstance(admission, Accepted):
            known[arrival.key_digest] = admission.turn
        elif isinstance(admission, BacklogFull):
            behind.add(arrival.message.author)
        admissions.append(admission)
    return admissions


# For requests, each of which brings one message.
accept_one: GroupCommit[Incoming, Admission] = GroupCommit(accept, size=lambda message: len(message.text))


def _arrival(batch: Batch, message: Incoming) -> _Arrival:
    conversation_id = conversation_key(channel_named(batch, message.channel), message.conversation)
    return _Arrival(message, conversation_id, digest(conversation_id, message.message_id), command_in(message.text))


def _lock_conversations(batch: Batch, arrivals: list[_Arrival]) -> tuple[set[str], set[str]]:
    """Returns those locked, and those that someone else has locked. It makes none for a message that has no place."""
    wanted = {arrival.conversation_id for arrival in arrivals}
    if (locked := batch.lock(wanted)) == wanted:
        return locked, set()
    skipped = {pk for (pk,) in KNOWN_CONVERSATIONS(ids=list(wanted - locked))}
    unknown, missing = wanted - locked - skipped, []
    for arrival in arrivals:
        if arrival.conversation_id in unknown and (is_addressed(arrival.message) or arrival.command):
            channel = channel_named(batch, arrival.message.channel)
            if arrival.room.has_place(batch, channel, arrival.message.sender or ""):
                missing.append((channel, arrival.message.conversation))
    return locked | create_conversations(batch, missing) if missing else locked, skipped


def _repeat(batch: Batch, message: Incoming, turn: Turn) -> Admission:
    if turn.text_digest != digest(message.text):
        return KeyReused("message_id: already used in this conversation for other text")
    return Accepted(turn, delivery_of(batch, turn), new=False)


def _refuse(batch: Batch, arrival: _Arrival) -> Admission:
    if not is_addressed(arrival.message):
        return None
    if arrival.room is backlog.waiting:
        backlog.note_refused(batch, arrival.conversation_id, arrival.message.sender or "", arrival.key_digest)
    for_all = arrival.room.is_full_for_all(batch, channel_named(batch, arrival.message.channel))
    return BacklogFull(FULL) if for_all else OverShare(FULL)


def _admit(batch: Batch, arrival: _Arrival, asking: Turn | None, behind: bool) -> Admission:
    message, command, conversation = arrival.message, arrival.command, batch.get(Conversation, arrival.conversation_id)
    channel, sender = batch.channels[conversation.channel_id], message.sender or ""
    replayed = _may_be_replayed(channel, message)
    caveat = settings.NOTICES.incomplete if isinstance(message, Heard) and message.incomplete else ""

    def takes_place() -> bool:
        return (bool(command) or not behind) and arrival.room.take_place(batch, channel, sender)

    if command:
        if not (takes_place() or (command == "stop" and has_something_to_stop(batch, conversation, sender))):
            return _refuse(batch, arrival)
        notice = "" if replayed else obey(batch, command, conversation, sender)
        endings.complete_ourselves(batch, turn := _store(batch, arrival), "command", notice)
    elif is_unreadable(message):
        if not (is_addressed(message) and takes_place()):
            return _refuse(batch, arrival)
        endings.complete_ourselves(batch, turn := _store(batch, arrival), "unreadable", settings.NOTICES.unreadable)
    elif backlog.was_stopped(conversation, arrival.key_digest):
        endings.cancel_on_arrival(batch, turn := _store(batch, arrival))
    elif replayed and is_addressed(message):
        endings.park(batch, turn := _store(batch, arrival))
    elif asking and is_answer(batch, message, arrival.key_digest, asking):
        endings.take_answer(batch, asking, message.text, message.attachments)
        endings.complete_ourselves(batch, turn := _store(batch, arrival), "answer", caveat)
    elif is_addressed(message) and takes_place():
        if asking and never_got_through(batch, asking):
            endings.fail(batch, asking, "question_undelivered")
        begin_run(batch, turn := _store(batch, arrival))
        if caveat:
            endings.tell(batch, turn, caveat, final=False)
        show_progress(batch, delivery_of(batch, turn), turn.ahead)
    else:
        return _refuse(batch, arrival)
    hear_from(batch, conversation)
    note_heard(batch, conversation)
    return Accepted(turn, delivery_of(batch, turn), new=True)


def _may_be_replayed(channel: Channel, message: Incoming) -> bool:
    """A restored database has forgotten what it handled after the backup, and its listeners hear that again."""
    written_at = message.written_at if isinstance(message, Heard) else None
    return bool(channel.restored_at and written_at and written_at < channel.restored_at)


def _store(batch: Batch, arrival: _Arrival) -> Turn:
    message, conversation = arrival.message, batch.get(Conversation, arrival.conversation_id)
    delivery = open_delivery(batch, conversation, message.context)
    turn = Turn(
        channel_id=conversation.channel_id,
        conversation_id=conversation.id,
        delivery_id=delivery.id,
        agent=batch.channels[conversation.channel_id].transport.agent,
        number=conversation.next_number(),
        message_id=message.message_id,
        key_digest=arrival.key_digest,
        sender=message.sender or "",
        origin=message.origin or "",
        text=message.text,
        text_digest=digest(message.text),
        attachments=stored(message.attachments),
        accepted_at=batch.now,
    )
    delivery.turn_id = turn.id
    return batch.add(turn)
