"""A message that is deleted before its run begins never runs, and one that is edited by then runs as edited."""

from outbox.base.content import stored
from outbox.db.batch import Batch
from turns.intake.incoming import Heard
from turns.lifecycle import endings, fetching, merging
from turns.lifecycle.locking import delivery_of, merged_turns
from turns.lifecycle.states import WAITING, can_retry
from turns.models import DELETED, Turn


def apply(batch: Batch, change: Heard, turn: Turn) -> None:
    """Anyone whom the platform lets may delete. Only the sender's own edit counts."""
    first = batch.get(Turn, turn.merged_into) if turn.merged_into else turn
    has_begun = first.started or first.has_journal or first.question
    if has_begun or not (first.phase in WAITING or can_retry(first, delivery_of(batch, first))):
        return
    if change.change == "deleted":
        if first.phase in WAITING:
            _delete(batch, turn)
    elif change.sender == turn.sender and not change.unreadable and (change.text or change.attachments):
        # `text_digest` stays, so that the first form is still known as a repeat.
        had = {file["url"]: file for file in turn.attachments if "url" in file}
        files = [had.get(file.get("url"), file) for file in stored(change.attachments)]
        turn.text, turn.attachments = change.text, files or turn.attachments
        fetching.want_files(batch, turn)
        if turn.fetching and turn.merged_into and first.phase in WAITING:  # that run waits only for its own files
            merging.put_back(batch, first, [turn])


def _delete(batch: Batch, turn: Turn) -> None:
    merging.put_back(batch, turn, merged_turns(batch, turn))
    turn.merged_into = None
    endings.cancel_in_silence(batch, turn, DELETED)
