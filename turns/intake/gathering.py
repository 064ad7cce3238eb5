"""The stored side of fetching what a message refers to. It comes after the acknowledgement, and before the run."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

from django.db.models import Q, QuerySet

from outbox.db import clock
from outbox.db.batch import Batch
from outbox.db.transitions import SKIPPED, Skipped, transition
from outbox.models import Conversation
from turns.intake.incoming import About, Wanted
from turns.lifecycle import fetching
from turns.lifecycle.locking import delivery_of, lock_turns
from turns.lifecycle.states import WAITING
from turns.models import Turn

TRY_SECONDS = 5
MAX_TRIES = 3  # only a crash leads to another
FAILED = About(omitted=True)


def due(now: datetime) -> QuerySet[Turn]:
    clock_went_back = Q(gather_at__gt=clock.after(now, 3 * TRY_SECONDS))
    return Turn.objects.filter(Q(gather_at__lte=now) | clock_went_back).order_by("gather_at")


@transition
def claim(batch: Batch, turn_ids: Sequence[str]) -> list[Wanted]:
    """Each falls due again by itself, if its worker dies."""
    wanted = []
    for turn in lock_turns(batch, turn_ids):
        if not turn.gather_at or 0 < (turn.gather_at - batch.now).total_seconds() <= 3 * TRY_SECONDS:
            continue
        if turn.phase not in WAITING or turn.gather_tries >= MAX_TRIES:
            _store(batch, turn, FAILED)
            continue
        turn.gather_at, turn.gather_tries = clock.after(batch.now, TRY_SECONDS + 1), turn.gather_tries + 1
        channel, address = batch.channels[turn.channel_id].name, batch.get(Conversation, turn.conversation_id).address
        wanted.append(Wanted(turn.id, channel, address, turn.sender, delivery_of(batch, turn).context, _since(turn)))
    return wanted


def _since(turn: Turn) -> dict[str, Any] | None:
    earlier = Turn.objects.filter(conversation=turn.conversation_id, number__lt=turn.number).order_by("-number")
    # History keeps only what was answered, so a run that failed or was stopped leaves its thread to be told again.
    told = ~Q(phase=Turn.Phase.HANDLED) & ~Q(state__in=[Turn.State.FAILED, Turn.State.CANCELLED])
    found = earlier.filter(told | Q(number=turn.session_from + 1) if turn.session_from else told)
    return found.values_list("delivery__context", flat=True).first() or None


@transition
def finish(batch: Batch, results: Sequence[tuple[str, About]]) -> list[Skipped | None]:
    turns = {turn.id: turn for turn in lock_turns(batch, [pk for pk, _ in results])}
    for pk, found in results:
        if pk in turns and turns[pk].gather_at:
            _store(batch, turns[pk], found)
    return [None if pk in turns else SKIPPED for pk, _ in results]


def _store(batch: Batch, turn: Turn, found: About) -> None:
    known, more = turn.about or {}, found.stored_about()
    if not delivery_of(batch, turn).erased:
        turn.about = known | more | {"quotes": [*more.get("quotes", []), *known.get("quotes", [])]}
    turn.gather_at = None
    if found.quotes:
        fetching.want_files(batch, turn)
    fetching.stop_waiting(batch, turn)
