"""Name a message in a notice, by its first words."""

from collections.abc import Sequence

from django.conf import settings
from django.db.models.functions import Left

from outbox.db.batch import Batch
from turns.lifecycle.locking import transport_of
from turns.models import Turn

QUOTE_LENGTH = 60
MOST_QUOTED = 5
NO_REQUEST = (Turn.Phase.HANDLED, Turn.Phase.MERGED)  # these have no run and no notice of their own


def quoted(batch: Batch, turns: Sequence[Turn]) -> str:
    """It reads only the beginnings, so that its callers need not load long texts."""
    batch.flush()
    some = turns[:MOST_QUOTED]
    rows = Turn.objects.filter(id__in=[turn.id for turn in some])
    beginnings = dict(rows.values_list("id", Left("text", 2 * QUOTE_LENGTH)))
    quotes = [_quote(batch, turn, " ".join(beginnings[turn.id].split())) for turn in some]
    return ", ".join([*quotes, f"+{len(turns) - len(some)}"] if len(turns) > len(some) else quotes)


def _quote(batch: Batch, turn: Turn, words: str) -> str:
    words = words if len(words) <= QUOTE_LENGTH else f"{words[: QUOTE_LENGTH - 1]}…"
    return f"“{transport_of(batch, turn).as_text(words)}”" if words else str(settings.NOTICES.no_words)


def about_it(batch: Batch, turn: Turn, notice: str) -> str:
    """A notice is taken to be about the latest request. About an earlier one, it has to say which."""
    later = Turn.objects.filter(conversation=turn.conversation_id, number__gt=turn.number)
    if transport_of(batch, turn).quotes_requests and later.exclude(phase__in=NO_REQUEST).exists():
        return f"{quoted(batch, [turn])}: {notice}"
    return notice
