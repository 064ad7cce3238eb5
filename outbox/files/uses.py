"""Tie files to the delivery whose text they go with. The caller holds the conversation's lock."""

from collections import Counter
from collections.abc import Collection

from django.db import transaction
from django.db.models import F, Q

from outbox.base import inlined
from outbox.base.content import MAX_ATTACHMENTS, Attachment, Attachments
from outbox.base.errors import Refused
from outbox.db.batch import Batch
from outbox.files import chunks
from outbox.ids import new_id
from outbox.models import DeliveryRecord, FileUse, StoredFile

GONE = "gone"


def use(
    batch: Batch, delivery: DeliveryRecord, attachments: Attachments, agent: str = "", only_of: str | None = None
) -> Attachments:
    """Returns them with each file's true name, type and size. One that is not there is `missing`.

    `only_of` names an uploader. It may use its own files, and those of this conversation.
    """
    if not (ids := sorted({one.id for one in attachments if one.id})):
        return attachments
    files = StoredFile.objects.filter(id__in=ids, is_whole=True)
    batch.flush()  # the delivery may be new
    if only_of:
        here = FileUse.objects.filter(file__in=ids, delivery__conversation=delivery.conversation_id)
        files = files.filter(Q(uploader=only_of) | Q(id__in=here.values("file")))
    found = {file.id: chunks.described(file) for file in files.order_by("id").select_for_update(no_key=True)}
    new = found.keys() - set(FileUse.objects.filter(delivery=delivery.id).values_list("file", flat=True))
    FileUse.objects.bulk_create([FileUse(file_id=pk, delivery_id=delivery.id, agent=agent) for pk in new])
    StoredFile.objects.filter(id__in=new).update(uses=F("uses") + 1, expires_at=batch.now)
    lost = {"id": None, "missing": GONE}
    return tuple(one.model_copy(update=found.get(one.id, lost)) if one.id else one for one in attachments)


def _with_images_as_files(text: str, attachments: Attachments) -> tuple[str, Attachments]:
    """A text is 1 MiB at most, so these are small enough for the caller's transaction."""
    images = inlined.images_in(text)
    if not images:
        return text, attachments
    room = MAX_ATTACHMENTS - len(attachments)
    files = [_store(image) for image in images[:room]]
    too_many = [Attachment(name="image", missing="too_many")] if room < len(images) else []
    return inlined.without_images(text).strip(), (*attachments, *files, *too_many)


def _store(image: inlined.Image | None) -> Attachment:
    if not image:
        return Attachment(name="image", missing="unreadable")
    file_id = new_id()
    try:
        with transaction.atomic():
            chunks.begin(file_id, "", image.type, "", len(image.data))
            chunks.append(file_id, 0, image.data)
            return Attachment(**chunks.finish(file_id, len(image.data)))
    except Refused as refusal:
        return Attachment(name="image", missing=refusal.code)


def end_uses(delivery_ids: Collection[str]) -> None:
    """A file that has lost its last use is expired at once."""
    uses = FileUse.objects.filter(delivery__in=delivery_ids)
    if counts := Counter(uses.values_list("file", flat=True)):
        uses.delete()
        for file_id, count in sorted(counts.items()):
            StoredFile.objects.filter(id=file_id).update(uses=F("uses") - count)


def prepare(
    batch: Batch,
    delivery: DeliveryRecord,
    text: str,
    attachments: Attachments,
    agent: str = "",
    only_of: str | None = None,
) -> tuple[str, Attachments]:
    """What an agent or a client says, with its files ready to be queued."""
    attachments = use(batch, delivery, attachments, agent, only_of)
    text, with_images = _with_images_as_files(text, attachments)
    return text, (*attachments, *use(batch, delivery, with_images[len(attachments) :], agent))
