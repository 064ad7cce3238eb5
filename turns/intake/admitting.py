"""Decide what a new message becomes: a command, an answer, a turn in its queue, or nothing."""

from django.conf import settings

from outbox.base.content import Attachment, stored
from outbox.base.errors import BacklogFull, OverShare, Refused
from outbox.db.batch import Batch
from outbox.files import uses
from outbox.ids import digest, short_digest
from outbox.messages.progress import show_progress
from outbox.messages.queueing import open_delivery
from outbox.models import Conversation
from turns.intake import backlog
from turns.intake.answers import may_answer, never_got_through
from turns.intake.arrivals import Arrival
from turns.intake.commands import obey
from turns.intake.commands.reach import Reach
from turns.intake.commands.stop import has_something_to_stop
from turns.intake.follow_ups import is_for_us
from turns.intake.incoming import Heard
from turns.lifecycle import endings, fetching, questions
from turns.lifecycle.locking import delivery_of
from turns.lifecycle.states import begin_run
from turns.models import Turn

FULL = "channel: too many turns are waiting; try later"


def admit_command(batch: Batch, arrival: Arrival) -> Turn | Refused | None:
    assert arrival.command
    transport, is_direct, paused = arrival.channel.transport, arrival.message.direct, arrival.channel.paused
    reach = Reach(arrival.conversation_id, arrival.room, arrival.threads, arrival.sender, is_direct, transport, paused)
    if not (_takes_place(batch, arrival) or (arrival.command == "stop" and has_something_to_stop(batch, reach))):
        return refuse(batch, arrival) if arrival.heard.addressed else None
    notice = "" if _may_be_replayed(arrival) else obey(batch, arrival.command, reach)
    endings.complete_ourselves(batch, turn := _store(batch, arrival), "command", notice)
    return turn


def admit_words(batch: Batch, arrival: Arrival, asking: Turn | None, behind: bool) -> Turn | Refused | None:
    notices, for_us = settings.NOTICES, is_for_us(batch, arrival)
    caveats = [notices.incomplete] if arrival.heard.incomplete else []
    if arrival.heard.unreadable:
        if not for_us or behind or not _takes_place(batch, arrival):
            return refuse(batch, arrival) if for_us else None
        endings.complete_ourselves(batch, turn := _store(batch, arrival), "unreadable", notices.unreadable)
        return turn
    if backlog.was_stopped(batch.get(Conversation, arrival.conversation_id), arrival.key_digest):
        endings.cancel_in_silence(batch, turn := _store(batch, arrival), "sender")  # its /stop has said so
        _keep_files(batch, arrival, turn)
        return turn
    if for_us and _may_be_replayed(arrival):
        endings.park(batch, turn := _store(batch, arrival))
        _keep_files(batch, arrival, turn)
        return turn
    if asking and may_answer(batch, arrival, asking):
        # A moderator talks to other people too, so their words count only if they are a choice or are addressed to us.
        any_words = arrival.sender == asking.sender or arrival.heard.addressed
        if (answer := questions.read_answer(asking, arrival.message.text, any_words)) is not None:
            endings.complete_ourselves(batch, turn := _store(batch, arrival), "answer", " ".join(caveats))
            questions.take_answer(batch, asking, turn.said | {"text": answer, "quotes": [], "omitted": False})
            _keep_files(batch, arrival, asking)
            return turn
        if arrival.sender == asking.sender:
            for_us = True
            caveats.append(questions.remind_once(asking))
    if not for_us or behind or not _takes_place(batch, arrival):
        return refuse(batch, arrival) if for_us else None
    if asking and never_got_through(batch, asking):
        endings.fail(batch, asking, "question_undelivered")
    return _queue(batch, arrival, " ".join(filter(None, caveats)))


def _takes_place(batch: Batch, arrival: Arrival) -> bool:
    return arrival.limit.take_place(batch, arrival.channel, arrival.sender)


def _may_be_replayed(arrival: Arrival) -> bool:
    """A restored database has forgotten what it handled after the backup, and its listeners hear that again."""
    restored_at, written_at = arrival.channel.restored_at, arrival.heard.written_at
    return bool(restored_at and written_at and written_at < restored_at)


def _queue(batch: Batch, arrival: Arrival, caveat: str) -> Turn:
    conversation, turn = batch.get(Conversation, arrival.conversation_id), _store(batch, arrival)
    if arrival.channel.transport.while_busy != "queue":
        turn.merge_key = digest(turn.sender, turn.origin, arrival.message.place, turn.agent, turn.session_from)
    if arrival.heard.wants_context:
        turn.gather_at = batch.now
    shares_a_run = bool(turn.merge_key and conversation.queued_turns and turn.merge_key == conversation.open_burst)
    conversation.open_burst = turn.merge_key
    begin_run(batch, turn)
    if caveat:
        endings.tell(batch, turn, caveat, final=False)
    show_progress(batch, delivery_of(batch, turn), turn.ahead, shares_a_run=shares_a_run)
    _keep_files(batch, arrival, turn)
    return turn


def _keep_files(batch: Batch, arrival: Arrival, turn: Turn) -> None:
    """A platform's files have to be fetched. A client's are stored already, and its addresses are never opened."""
    if not (arrival.message.attachments or arrival.message.quotes):
        return
    if isinstance(arrival.message, Heard):
        return fetching.want_files(batch, turn)
    given = [file for file in fetching.files_of(turn) if "id" in file]
    kept = uses.use(batch, delivery_of(batch, turn), tuple(Attachment(**file) for file in given), turn.agent)
    for file, described in zip(given, stored(kept), strict=True):
        file.clear()
        file.update(described)
    for file in turn.answer["attachments"] if turn.answer else turn.attachments:
        if "missing" in file:
            fetching.tell_of_missing(batch, turn, file, file["missing"])


def _store(batch: Batch, arrival: Arrival) -> Turn:
    message, conversation = arrival.message, batch.get(Conversation, arrival.conversation_id)
    delivery = open_delivery(batch, conversation, message.context)
    for_follow_ups = {key: value for key in ("album", "position") if (value := getattr(arrival.heard, key))}
    turn = Turn(
        channel_id=conversation.channel_id,
        conversation_id=conversation.id,
        delivery_id=delivery.id,
        agent=arrival.channel.transport.agent,
        number=conversation.next_number(),
        message_id=message.message_id,
        key_digest=arrival.key_digest,
        message_digest=short_digest(message.message_id),
        sender=arrival.sender,
        sender_digest=short_digest(arrival.sender) if arrival.sender else None,
        origin=message.origin or "",
        text=message.text,
        text_digest=digest(message.text),
        attachments=stored(message.attachments),
        about=message.stored_about() | for_follow_ups or None,
        room=arrival.room,
        session_from=conversation.session_from,
        accepted_at=batch.now,
    )
    delivery.turn_id = turn.id
    return batch.add(turn)


def refuse(batch: Batch, arrival: Arrival) -> Refused:
    if arrival.limit is backlog.waiting:
        backlog.note_refused(batch, arrival.conversation_id, arrival.sender, arrival.key_digest)
    return BacklogFull(FULL) if arrival.limit.is_full_for_all(batch, arrival.channel) else OverShare(FULL)
