"""The stored side of fetching a message's files. Its turn is not claimed until each is stored or given up."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import datetime

from django.conf import settings
from django.db.models import Q, QuerySet

from outbox.base.backoff import Backoff
from outbox.base.content import Attached, Attachment, stored
from outbox.base.files import Unavailable, safe_name
from outbox.db import clock
from outbox.db.batch import Batch
from outbox.db.isolation import update_unlocked
from outbox.db.transitions import SKIPPED, Skipped, transition
from outbox.files import uses
from outbox.messages.progress import show_progress
from turns.lifecycle import endings
from turns.lifecycle.locking import delivery_of, lock_turns, transport_of
from turns.lifecycle.states import Phase
from turns.models import Fetch, Turn

MAX_TRIES = 8  # they span about two minutes, which their sender waits
BETWEEN_TRIES = Backoff(1, 60)
MOST_FILES = 64  # of one message and its quotes


@dataclass(frozen=True, repr=False)
class Claimed:
    id: str
    channel: str
    file: Attached
    tries: int


def files_of(turn: Turn) -> list[Attached]:
    """Those of its latest message, which may be an answer."""
    if turn.answer:
        return list(turn.answer.get("attachments", []))
    quotes = (turn.about or {}).get("quotes", [])
    quoted = [file for quote in reversed(quotes) for file in quote["attachments"]]
    return [*turn.attachments, *quoted]


def want_files(batch: Batch, turn: Turn) -> None:
    """Call whenever a platform has given the turn attachments."""
    transport = transport_of(batch, turn)
    lacking = [file for file in files_of(turn) if file.keys().isdisjoint({"id", "missing"})]
    wanted = {file["url"]: file for file in lacking if transport.can_fetch(file.get("url", ""))}
    if wanted and turn.fetching:
        batch.flush()
        under_way = {file.get("url") for file in Fetch.objects.filter(turn=turn.id).values_list("file", flat=True)}
        wanted = {url: file for url, file in wanted.items() if url not in under_way}
    for url, file in wanted.items():
        if turn.fetching < MOST_FILES:
            batch.add(Fetch(turn_id=turn.id, conversation_id=turn.conversation_id, file=file.copy(), due_at=batch.now))
            turn.fetching += 1
        else:
            _update(turn, url, {"missing": "too_many"})


def due(now: datetime) -> QuerySet[Fetch]:
    clock_went_back = Q(due_at__gt=clock.after(now, 2 * (settings.LEASE_SECONDS + BETWEEN_TRIES.longest)))
    return Fetch.objects.filter(Q(due_at__lte=now) | clock_went_back).order_by("due_at")


def claim(fetch: Fetch, now: datetime) -> Claimed | None:
    """Each try is counted before it is made, and falls due again by itself if its worker dies."""
    unchanged = Fetch.objects.filter(id=fetch.id, tries=fetch.tries)
    won = unchanged.update(tries=fetch.tries + 1, due_at=clock.after(now, settings.LEASE_SECONDS))
    channel = Turn.objects.filter(id=fetch.turn_id).values_list("channel__name", flat=True)
    return Claimed(fetch.id, channel.get(), fetch.file, fetch.tries + 1) if won else None


def renew(ids: Collection[str], now: datetime) -> None:
    update_unlocked(Fetch.objects.filter(id__in=ids), due_at=clock.after(now, settings.LEASE_SECONDS))


@transition
def finish(batch: Batch, results: Sequence[tuple[str, Attached | Unavailable]]) -> list[Skipped | None]:
    turn_ids = dict(Fetch.objects.filter(id__in=[pk for pk, _ in results]).values_list("id", "turn"))
    turns = {turn.id: turn for turn in lock_turns(batch, list({*turn_ids.values()}))}
    for pk, result in results:
        if (turn := turns.get(turn_ids.get(pk, ""))) and (fetch := Fetch.objects.filter(id=pk).first()):
            _finish(batch, turn, fetch, result)
    return [SKIPPED if pk in turn_ids and turn_ids[pk] not in turns else None for pk, _ in results]


def _finish(batch: Batch, turn: Turn, fetch: Fetch, result: Attached | Unavailable) -> None:
    row = Fetch.objects.filter(id=fetch.id)
    if isinstance(result, Unavailable) and result.for_now and fetch.tries < MAX_TRIES:
        seconds = min(max(BETWEEN_TRIES.after_tries(fetch.tries), result.retry_after or 0), BETWEEN_TRIES.longest)
        row.update(due_at=clock.after(batch.now, seconds))
        return
    row.delete()
    turn.fetching -= 1
    if not isinstance(result, Unavailable):
        kept = uses.use(batch, delivery_of(batch, turn), (Attachment(**result),), turn.agent)
        _update(turn, fetch.file["url"], *stored(kept))
    else:
        _update(turn, fetch.file["url"], {"missing": result.code})
        tell_of_missing(batch, turn, fetch.file, result.code)
    stop_waiting(batch, turn)


def tell_of_missing(batch: Batch, turn: Turn, file: Attached, code: str) -> None:
    """A notice takes the turn's indicators away, and would reopen a delivery that has ended."""
    if turn.place is None:
        return
    name = transport_of(batch, turn).as_text(safe_name(file.get("name", "")))
    endings.tell(batch, turn, settings.NOTICES.about_file("file_not_fetched", name, code), final=False)
    show_progress(batch, delivery_of(batch, turn), 0 if turn.claimed_at else turn.ahead)


def _update(turn: Turn, url: str, changes: Attached) -> None:
    for file in files_of(turn):
        if file.get("url") == url and "id" not in file:
            file.update(changes)


def stop_waiting(batch: Batch, turn: Turn) -> None:
    """The first in the queue may have been put off for this turn, whether it is this one or one that it will join."""
    put_off = Turn.objects.filter(conversation=turn.conversation_id, place__isnull=False, due_at__gt=batch.now)
    for first in batch.load(put_off.filter(phase=Phase.QUEUED)):
        first.due_at = batch.now
