"""Accept messages. Acknowledge one only after `accept` has returned."""

from collections.abc import Sequence
from dataclasses import dataclass

from django.conf import settings

from outbox.batch import Batch, transition
from outbox.content import stored
from outbox.conversations import channel_named, conversation_id, create_conversations
from outbox.errors import BacklogFull, KeyReused, Refused
from outbox.group_commit import GroupCommit
from outbox.holds import hear_from
from outbox.ids import digest, new_id
from outbox.models import Conversation, DeliveryRecord, Message
from outbox.queueing import open_delivery, show_progress
from turns import endings
from turns.backlog import has_room, take_room
from turns.chat_commands import command_in, obey
from turns.incoming import Heard, Incoming, is_addressed
from turns.lanes import delivery_of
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


@transition
def accept(batch: Batch, messages: Sequence[Incoming]) -> list[Verdict]:
    """Store messages, in order, once each. One that is refused stores nothing and holds up no other."""
    lanes = [conversation_id(channel_named(batch, message.channel), message.conversation) for message in messages]
    locked = _lock_lanes(batch, messages, lanes)
    keys = [digest(lane, message.message_id) for message, lane in zip(messages, lanes, strict=True)]
    known = {turn.key_digest: turn for turn in batch.select(Turn, REPEATED_OR_ASKING, keys, list(locked))}
    asking = {turn.conversation_id: turn for turn in known.values() if turn.question_message_id}

    verdicts: list[Verdict] = []
    for message, lane, key in zip(messages, lanes, keys, strict=True):
        if key in known:
            verdict = _repeat(batch, message, known[key])
        elif lane in locked:
            verdict = _admit(batch, message, batch.get(Conversation, lane), asking.get(lane))
        else:
            verdict = _no_place_for(message)
        if isinstance(verdict, Accepted):
            known[key] = verdict.turn
        verdicts.append(verdict)
    return verdicts


# For requests, each of which brings one message.
accept_one: GroupCommit[Incoming, Verdict] = GroupCommit(accept)


def _lock_lanes(batch: Batch, messages: Sequence[Incoming], lanes: list[str]) -> set[str]:
    locked = batch.lock(set(lanes))
    missing = []
    for message, lane in zip(messages, lanes, strict=True):
        channel = channel_named(batch, message.channel)
        if lane not in locked and (command_in(message.text) or (is_addressed(message) and has_room(batch, channel))):
            missing.append((channel, message.conversation))
    return locked | create_conversations(batch, missing) if missing else locked


def _repeat(batch: Batch, message: Incoming, turn: Turn) -> Verdict:
    if turn.text_digest != digest(message.text):
        return KeyReused("message_id: already used in this conversation for other text")
    return Accepted(turn, delivery_of(batch, turn), new=False)


def _no_place_for(message: Incoming) -> Verdict:
    return BacklogFull("channel: too many turns are waiting; try later") if is_addressed(message) else None


def _admit(batch: Batch, message: Incoming, conversation: Conversation, asking: Turn | None) -> Verdict:
    replayed = _may_be_replayed(batch, message, conversation)
    if command := command_in(message.text):
        notice = "" if replayed else obey(batch, command, conversation.id, message.sender or "")
        turn = _store(batch, message, conversation)
        endings.complete_ourselves(batch, turn, "command", notice)
    elif isinstance(message, Heard) and message.unreadable:
        if not message.addressed:
            return None
        turn = _store(batch, message, conversation)
        endings.complete_ourselves(batch, turn, "unreadable", settings.NOTICES.unreadable)
    elif replayed and is_addressed(message):
        turn = _store(batch, message, conversation)
        endings.park(batch, turn)
    elif asking and _answers(batch, message, asking):
        endings.take_answer(batch, asking, message.text, message.attachments)
        turn = _store(batch, message, conversation)
        endings.complete_ourselves(batch, turn, "answer")
    elif is_addressed(message) and take_room(batch, batch.channels[conversation.channel_id]):
        if asking and _never_got_through(batch, asking):
            endings.fail(batch, asking, "question_undelivered")
        turn = _store(batch, message, conversation)
        endings.begin_run(batch, turn)
        show_progress(batch, delivery_of(batch, turn))
    else:
        return _no_place_for(message)
    hear_from(batch, conversation)
    return Accepted(turn, delivery_of(batch, turn), new=True)


def _may_be_replayed(batch: Batch, message: Incoming, conversation: Conversation) -> bool:
    """A restored database has forgotten what it handled after the backup, and its listeners hear that again."""
    restored_at = batch.channels[conversation.channel_id].restored_at
    written_at = message.written_at if isinstance(message, Heard) else None
    return bool(restored_at and written_at and written_at < restored_at)


def _answers(batch: Batch, message: Incoming, asking: Turn) -> bool:
    """Words written before the question could be seen must never pass for consent."""
    if not asking.question_message_id or asking.sender != (message.sender or ""):
        return False
    if asking.deadline_at and asking.deadline_at <= batch.now:  # expired, though no worker has swept it yet
        return False
    question = batch.get(Message, asking.question_message_id)
    written_at = message.written_at if isinstance(message, Heard) else None
    if written_at and question.first_tried_at and written_at < question.first_tried_at:
        return False
    return question.may_be_seen or (question.state == Message.State.SENDING and question.first_tried_at is not None)


def _never_got_through(batch: Batch, asking: Turn) -> bool:
    """Nobody can answer such a question, so it must not keep its lane waiting for a day."""
    question = batch.get(Message, asking.question_message_id) if asking.question_message_id else None
    return question is not None and question.queued_at is None and not question.may_be_seen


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
