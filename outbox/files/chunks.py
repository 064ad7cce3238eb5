"""Store and read a file one chunk at a time. Each function is one short transaction, and harmless to replay."""

from django.conf import settings
from django.db import transaction
from django.db.models import F

from outbox.base.content import Attached
from outbox.base.errors import FileTooLarge, NotFound, StoreFull
from outbox.base.files import safe_name, safe_type
from outbox.db import clock, queries
from outbox.models import FileStore, StoredFile

CHUNK_BYTES = 256 * 1024  # on SQLite, every other write waits for one of these
UNFINISHED_SECONDS = 120  # after its last chunk. Its writer has died, or given up
UNUSED_SECONDS = 86400
GONE = "this token has no file with that id"


def stored_bytes() -> int:
    return FileStore.objects.values_list("size", flat=True).first() or 0


def check_size(size: int) -> None:
    if size > settings.FILES.max_file_bytes:
        raise FileTooLarge(f"file: must be at most {settings.FILES.max_file_mib:g} MiB")


def begin(file_id: str, name: str, type: str, uploader: str, size: int) -> None:
    """`size` is as much as is known to come."""
    check_size(size)
    if stored_bytes() + size > settings.FILES.max_store_bytes:
        raise _full()
    type = safe_type(type, name)
    expires_at = clock.after(clock.now(), UNFINISHED_SECONDS)
    file = StoredFile(id=file_id, name=safe_name(name, type), type=type, uploader=uploader, expires_at=expires_at)
    StoredFile.objects.bulk_create([file], ignore_conflicts=True)
    FileStore.objects.bulk_create([FileStore(id=1)], ignore_conflicts=True)


@transaction.atomic
def append(file_id: str, start: int, data: bytes) -> None:
    check_size(start + len(data))
    now = clock.now()
    at_start = StoredFile.objects.filter(id=file_id, size=start, expires_at__gt=now)
    if not at_start.update(size=start + len(data), expires_at=clock.after(now, UNFINISHED_SECONDS)):
        return  # a replay, or it has expired. `finish` tells which
    queries.ADD_CHUNK(file_id=file_id, start=start, data=data)
    # Last, since every writer needs this row.
    if not FileStore.objects.filter(size__lte=settings.FILES.max_store_bytes - len(data)).update(
        size=F("size") + len(data)
    ):
        raise _full()


def finish(file_id: str, size: int) -> Attached:
    now = clock.now()
    complete = StoredFile.objects.filter(id=file_id, size=size, expires_at__gt=now)
    if not complete.update(is_whole=True, expires_at=clock.after(now, UNUSED_SECONDS)):
        raise NotFound("file: it stalled for too long, and has been dropped")
    return described(StoredFile.objects.get(id=file_id))


def described(file: StoredFile) -> Attached:
    return {"id": file.id, "name": file.name, "type": file.type, "size": file.size}


def size_of(file_id: str) -> int:
    for size in StoredFile.objects.filter(id=file_id, is_whole=True).values_list("size", flat=True):
        return size
    raise NotFound(GONE)


def read(file_id: str, start: int) -> bytes:
    for (data,) in queries.CHUNK(file_id=file_id, start=start):
        return bytes(data)
    raise NotFound(GONE)


def _full() -> StoreFull:
    return StoreFull("file: the store has no room for it; raise max_store_mib, or wait for retention")
