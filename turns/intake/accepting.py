"""Accept messages. Acknowledge one only after `accept` has returned."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from outbox.base.errors import BacklogFull, KeyReused, Refused
from outbox.db.batch import Batch
from outbox.db.group_commit import GroupCommit
from outbox.db.transitions import SKIPPED, Skipped, transition
from outbox.ids import digest
from outbox.models import Conversation, DeliveryRecord
from outbox.sending.holds import hear_from
from outbox.sending.resending import note_heard
from turns.intake import arrivals, changes
from turns.intake.admitting import admit_command, admit_words, refuse
from turns.intake.answers import take_click
from turns.intake.arrivals import Arrival
from turns.intake.incoming import Author, Incoming
from turns.lifecycle.locking import delivery_of
from turns.models import Turn
from turns.queries import REPEATED_OR_ASKING


@dataclass(frozen=True)
class Accepted:
    turn: Turn
    delivery: DeliveryRecord
    new: bool


# None for an overheard message that was not for us.
Admission = Accepted | Refused | None


@transition
def accept(
    batch: Batch,
    messages: Sequence[Incoming],
    refused: Collection[Author] = (),
    if_all_get_in: Callable[[], None] | None = None,
) -> list[Admission | Skipped]:
    """Store messages, in order, once each. One that is refused or skipped holds up no other conversation.

    `refused` names those who have an earlier message still to get in. Their later ones must not pass it.
    `if_all_get_in` is called within the same commit, unless a message will have to be tried again.
    """
    arrived, behind = arrivals.read(batch, messages), set(refused)
    locked, skipped = arrivals.lock(batch, arrived)
    found = REPEATED_OR_ASKING(key_digests=[arrival.key_digest for arrival in arrived], conversation_ids=list(locked))
    known = {turn.key_digest: turn for turn in batch.load(found)}
    asking = {turn.conversation_id: turn for turn in known.values() if turn.question_message_id}

    admissions: list[Admission | Skipped] = []
    for arrival in arrived:
        admission: Admission | Skipped = None
        pk, turn = arrival.conversation_id, known.get(arrival.key_digest)
        if turn and arrival.is_message:
            admission = _repeat(batch, arrival.message, turn)
        elif pk in skipped or not skipped.isdisjoint(arrival.threads):
            skipped.add(pk)  # no later message may pass it
            admission = SKIPPED
        elif arrival.heard.click:
            take_click(batch, arrival, asking.get(pk))
        elif arrival.heard.change:
            if turn:
                changes.apply(batch, arrival.heard, turn)
        elif pk in locked:
            arrival.threads &= locked
            admission = _admit(batch, arrival, asking.get(pk), arrival.message.author in behind)
        elif arrival.heard.addressed:
            admission = refuse(batch, arrival)
        if isinstance(admission, Accepted):
            known[arrival.key_digest] = admission.turn
        elif isinstance(admission, BacklogFull):
            behind.add(arrival.message.author)
        admissions.append(admission)
    if if_all_get_in and not any(one is SKIPPED or isinstance(one, BacklogFull) for one in admissions):
        if_all_get_in()
    return admissions


# For requests, each of which brings one message.
accept_one: GroupCommit[Incoming, Admission] = GroupCommit(accept, size=lambda message: message.size)


def _repeat(batch: Batch, message: Incoming, turn: Turn) -> Admission:
    if turn.text_digest != digest(message.text):
        return KeyReused("message_id: already used in this conversation for other text")
    return Accepted(turn, delivery_of(batch, turn), new=False)


def _admit(batch: Batch, arrival: Arrival, asking: Turn | None, behind: bool) -> Admission:
    admitted = admit_command(batch, arrival) if arrival.command else admit_words(batch, arrival, asking, behind)
    if not isinstance(admitted, Turn):
        return admitted
    conversation = batch.get(Conversation, arrival.conversation_id)
    hear_from(batch, conversation)
    note_heard(batch, conversation)
    return Accepted(admitted, delivery_of(batch, admitted), new=True)
