"""A conversation's earlier exchanges, for agents that keep none of their own."""

from django.db.models import Max

from turns.models import Turn
from turns.runners.base import CONTEXT_TOO_LONG, with_attachments


def history_of(turn: Turn) -> tuple[tuple[str, str], ...]:
    if not turn.runner.history_length:
        return ()
    lane = Turn.objects.filter(conversation=turn.conversation_id)
    answered = lane.filter(state=Turn.State.COMPLETED).exclude(reply="").order_by("-number")
    latest = list(answered.values_list("number", "text", "attachments", "reply")[: turn.runner.history_length])
    if not latest:
        return ()
    # Start afresh after an overflow, or a conversation that outgrew its model would fail for ever.
    overflows = lane.filter(number__gte=latest[-1][0], leases__code=CONTEXT_TOO_LONG)
    fresh_from = overflows.aggregate(at=Max("number"))["at"] or 0
    return tuple(
        (with_attachments(text, files), reply)
        for number, text, files, reply in reversed(latest)
        if number >= fresh_from
    )
