"""Whether a message in a group is for us, although it does not mention us."""

from outbox.db.batch import Batch
from turns.intake.arrivals import Arrival
from turns.models import Turn

LOOK_BACK_TURNS = 200  # so that a long thread costs no more than a short one


def is_for_us(batch: Batch, arrival: Arrival) -> bool:
    heard = arrival.heard
    if heard.addressed or not (heard.album or (heard.in_thread and not heard.for_others)):
        return heard.addressed
    batch.flush()
    latest = Turn.objects.filter(conversation=arrival.conversation_id).order_by("-number").values("id")
    theirs = Turn.objects.filter(id__in=latest[:LOOK_BACK_TURNS], sender=arrival.sender)
    requests = theirs.exclude(phase=Turn.Phase.HANDLED)
    if heard.for_others or not heard.in_thread:
        return requests.filter(about__album=heard.album).exists()
    # What they said before they first asked was not for us, however late we hear it.
    return any((position or 0) <= heard.position for position in requests.values_list("about__position", flat=True))
