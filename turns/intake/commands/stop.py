"""`/stop`."""

from django.conf import settings
from django.db.models import QuerySet

from outbox.db.batch import Batch
from outbox.models import Conversation
from turns.intake import backlog
from turns.intake.commands.reach import Reach, load
from turns.lifecycle import endings, merging
from turns.lifecycle.quoting import quoted
from turns.lifecycle.states import WAITING
from turns.models import Turn


def has_something_to_stop(batch: Batch, reach: Reach) -> bool:
    batch.flush()
    return _stoppable(reach).exists() or backlog.still_to_come(reach.conversation_id, reach.sender).exists()


def stop(batch: Batch, reach: Reach) -> str:
    """One stopped turn in each conversation tells of the others. The command answers only if none of them is here."""
    notices, only_latest = settings.NOTICES, reach.transport.while_busy == "queue"
    oldest_first = _stoppable(reach).order_by("accepted_at", "number")
    turns = load(batch, oldest_first.reverse(), 1) if only_latest else load(batch, oldest_first)
    for turn in turns:
        # A burst is one request, which a /retry must bring back whole.
        if turn.phase in WAITING and turn.runs == 1 and not turn.claimed_at and not only_latest:
            merging.merge(batch, turn, merging.burst_behind(batch, turn).turn_ids)
    turns = [turn for turn in turns if not turn.merged_into]
    batch.flush()
    had_refused = backlog.stop_refused(batch.get(Conversation, reach.conversation_id), reach.sender)
    left = reach.everyones().filter(place__isnull=False).exclude(id__in=[turn.id for turn in turns]).count()
    tells_what_is_left = left and (turns or not only_latest) and not reach.is_paused  # or it would arrive stale
    what_is_left = [notices.not_stopped.replace("{count}", str(left))] if tells_what_is_left else []

    def summary(stopped: list[Turn]) -> str:
        # One request, with nothing beside it, needs no naming.
        is_plain = len(turns) == 1 and not left and turns[0].conversation_id == reach.conversation_id
        named = [] if is_plain or not stopped else [notices.stopped.replace("{messages}", quoted(batch, stopped))]
        return "\n\n".join(
            [notices.cancelled if stopped or had_refused else notices.nothing_to_stop, *named, *what_is_left]
        )

    conversations = {turn.conversation_id for turn in turns}
    for pk in conversations:
        first, *others = (turn for turn in turns if turn.conversation_id == pk)
        reason = "sender" if first.sender == reach.sender else "moderator"
        endings.cancel(batch, first, reason, summary([first, *others]))
        for turn in others:
            endings.cancel_in_silence(batch, turn, "sender" if turn.sender == reach.sender else "moderator")
    return "" if reach.conversation_id in conversations else summary(turns)


def _stoppable(reach: Reach) -> QuerySet[Turn]:
    return (reach.everyones() if reach.is_moderator else reach.own()).filter(ended_at=None)
