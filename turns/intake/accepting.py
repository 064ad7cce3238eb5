"""Accept messages. Acknowledge one only after `accept` has returned."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from django.conf import settings

from outbox.base.content import stored
from outbox.base.errors import BacklogFull, KeyReused, OverShare, Refused
from outbox.db import sql
from outbox.db.batch import SKIPPED, Batch, Skipped, transition
from outbox.db.group_commit import GroupCommit
from outbox.ids import digest, new_id
from outbox.messages.conversations import channel_named, conversation_id, create_conversations
from outbox.messages.queueing import open_delivery, say, show_progress
from outbox.models import Conversation, DeliveryRecord
from outbox.sending.holds import hear_from
from outbox.sending.resending import note_heard
from outbox.transport import MessageType
from turns.intake import backlog
from turns.intake.answers import is_answer, never_got_through
from turns.intake.chat_commands import command_in, has_something_to_stop, obey
from turns.intake.incoming import Author, Heard, Incoming, is_addressed, is_unreadable
from turns.lifecycle import endings
from turns.lifecycle.locking import delivery_of
from turns.models import Turn

REPEATED_OR_ASKING = """id = ANY(ARRAY(
    SELECT id FROM turns_turn WHERE key_digest = ANY(%s) UNION ALL
    SELECT id FROM turns_turn WHERE conversation_id = ANY(%s) AND question_message_id IS NOT NULL
))"""


@dataclass(frozen=True)
class Accepted:
    turn: Turn
    delivery: DeliveryRecord
    new: bool


# None for an overheard message that was not for us.
Verdict = Accepted | Refused | None

FULL = "channel: too many turns are waiting; try later"


@transition
def accept(batch: Batch, messages: Sequence[Incoming], refused: Collection[Author] = ()) -> list[Verdict | Skipped]:
    """Store messages, in order, once each. One that is refused or skipped holds up no other conversation.

    `refused` names those who have an earlier message still to get in. Their later ones must not pass it.
    """
    behind = set(refused)
    lanes = [conversation_id(channel_named(batch, message.channel), message.conversation) for message in messages]
    locked, skipped = _lock_lanes(batch, messages, lanes)
    keys = [digest(lane, message.message_id) for message, lane in zip(messages, lanes, strict=True)]
    known = {turn.key_digest: turn for turn in batch.select(Turn, REPEATED_OR_ASKING, keys, list(locked))}
    asking = {turn.conversation_id: turn for turn in known.values() if turn.question_message_id}

    verdicts: list[Verdict | Skipped] = []
    for message, lane, key in zip(messages, lanes, keys, strict=True):
        verdict: Verdict | Skipped
        if key in known:
            verdict = _repeat(batch, message, known[key])
        elif lane in locked:
            verdict = _admit(
                batch, message, batch.get(Conversation, lane), key, asking.get(lane), message.author in behind
            )
        elif lane in skipped:
            verdict = SKIPPED
        else:
            verdict = _refuse(batch, message, lane, key)
        if isinstance(verdict, Accepted):
            known[key] = verdict.turn
        elif isinstance(verdict, BacklogFull):
            behind.add(message.author)
        verdicts.append(verdict)
    return verdicts


# For requests, each of which brings one message.
accept_one: GroupCommit[Incoming, Verdict] = GroupCommit(accept, size=lambda message: len(message.text))


def _lock_lanes(batch: Batch, messages: Sequence[Incoming], lanes: list[str]) -> tuple[set[str], set[str]]:
    """Returns those locked, and those that someone else has locked. It makes none for a message that has no place."""
    locked = batch.lock(set(lanes))
    if not (others := set(lanes) - locked):
        return locked, set()
    skipped = {pk for (pk,) in sql.run("SELECT id FROM outbox_conversation WHERE id = ANY(%s)", list(others))}
    missing = []
    for message, lane in zip(messages, lanes, strict=True):
        if lane in others and lane not in skipped and (is_addressed(message) or command_in(message.text)):
            channel = channel_named(batch, message.channel)
            if _room_for(message).has_place(batch, channel, message.sender or ""):
                missing.append((channel, message.conversation))
    return locked | create_conversations(batch, missing) if missing else locked, skipped


def _room_for(message: Incoming) -> backlog.Room:
    return backlog.commands if command_in(message.text) or is_unreadable(message) else backlog.waiting


def _repeat(batch: Batch, message: Incoming, turn: Turn) -> Verdict:
    if turn.text_digest != digest(message.text):
        return KeyReused("message_id: already used in this conversation for other text")
    return Accepted(turn, delivery_of(batch, turn), new=False)


def _refuse(batch: Batch, message: Incoming, conversation_id: str, key: str) -> Verdict:
    if not is_addressed(message):
        return None
    if _room_for(message) is backlog.waiting:
        backlog.note_refused(batch, conversation_id, message.sender or "", key)
    for_all = _room_for(message).is_full_for_all(batch, channel_named(batch, message.channel))
    return BacklogFull(FULL) if for_all else OverShare(FULL)


def _admit(
    batch: Batch, message: Incoming, conversation: Conversation, key: str, asking: Turn | None, behind: bool
) -> Verdict:
    channel, sender = batch.channels[conversation.channel_id], message.sender or ""
    replayed, command = _may_be_replayed(batch, message, conversation), command_in(message.text)
    caveat = settings.NOTICES.incomplete if isinstance(message, Heard) and message.incomplete else ""

    def takes_place() -> bool:
        return (bool(command) or not behind) and _room_for(message).take_place(batch, channel, sender)

    if command:
        if not (takes_place() or (command == "stop" and has_something_to_stop(batch, conversation, sender))):
            return _refuse(batch, message, conversation.id, key)
        notice = "" if replayed else obey(batch, command, conversation, sender)
        turn = _store(batch, message, conversation)
        endings.complete_ourselves(batch, turn, "command", notice)
    elif is_unreadable(message):
        if not (is_addressed(message) and takes_place()):
            return _refuse(batch, message, conversation.id, key)
        turn = _store(batch, message, conversation)
        endings.complete_ourselves(batch, turn, "unreadable", settings.NOTICES.unreadable)
    elif backlog.was_stopped(conversation, key):
        turn = _store(batch, message, conversation)
        endings.cancel_on_arrival(batch, turn)
    elif replayed and is_addressed(message):
        turn = _store(batch, message, conversation)
        endings.park(batch, turn)
    elif asking and is_answer(batch, message, key, asking):
        endings.take_answer(batch, asking, message.text, message.attachments)
        turn = _store(batch, message, conversation)
        endings.complete_ourselves(batch, turn, "answer", caveat)
    elif is_addressed(message) and takes_place():
        if asking and never_got_through(batch, asking):
            endings.fail(batch, asking, "question_undelivered")
        turn = _store(batch, message, conversation)
        endings.begin_run(batch, turn)
        if caveat:
            say(batch, delivery_of(batch, turn), MessageType.NOTICE, caveat)
        show_progress(batch, delivery_of(batch, turn), turn.ahead)
    else:
        return _refuse(batch, message, conversation.id, key)
    hear_from(batch, conversation)
    note_heard(batch, conversation)
    return Accepted(turn, delivery_of(batch, turn), new=True)


def _may_be_replayed(batch: Batch, message: Incoming, conversation: Conversation) -> bool:
    """A restored database has forgotten what it handled after the backup, and its listeners hear that again."""
    restored_at = batch.channels[conversation.channel_id].restored_at
    written_at = message.written_at if isinstance(message, Heard) else None
    return bool(restored_at and written_at and written_at < restored_at)


def _store(batch: Batch, message: Incoming, conversation: Conversation) -> Turn:
    turn_id = new_id()
    return batch.add(
        Turn,
        id=turn_id,
        channel_id=conversation.channel_id,
        conversation_id=conversation.id,
        delivery_id=open_delivery(batch, conversation, message.context, turn_id=turn_id).id,
        agent=batch.channels[conversation.channel_id].transport.agent,
        number=conversation.next_number(),
        message_id=message.message_id,
        key_digest=digest(conversation.id, message.message_id),
        sender=message.sender or "",
        origin=message.origin or "",
        text=message.text,
        text_digest=digest(message.text),
        attachments=stored(message.attachments),
        accepted_at=batch.now,
    )
