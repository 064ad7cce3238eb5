"""Delete the files that nothing uses, a few chunks at a time."""

from datetime import UTC, datetime

from django.db import transaction
from django.db.models import F, QuerySet

from outbox.db import clock, wiping
from outbox.models import FileChunk, FileStore, StoredFile

CHUNKS_AT_ONCE = 8
FILES_AT_ONCE = 20
LONG_AGO = datetime(2000, 1, 1, tzinfo=UTC)


def expired() -> QuerySet[StoredFile]:
    return StoredFile.objects.filter(uses=0, expires_at__lte=clock.now())


def purge_some() -> int:
    """Returns how many files it worked on. It stops at the first that is large."""
    ids = list(expired().order_by("expires_at").values_list("id", flat=True)[:FILES_AT_ONCE])
    return next((count for count, pk in enumerate(ids, 1) if discard_some(pk)), len(ids))


@transaction.atomic
def discard_some(file_id: str) -> bool:
    """From the first call on, nobody can use or read it. Returns whether some of it is left."""
    unused = StoredFile.objects.filter(id=file_id, uses=0)
    if not unused.update(is_whole=False, name="", expires_at=LONG_AGO):
        return False
    size, its = unused.get().size, FileChunk.objects.filter(file=file_id)
    kept = min(its.order_by("-start").values_list("start", flat=True)[:CHUNKS_AT_ONCE], default=0)
    its.filter(start__gte=kept).delete()
    unused.update(size=kept) if kept else unused.delete()
    FileStore.objects.update(size=F("size") - (size - kept))
    wiping.note_erasure()
    return kept > 0
