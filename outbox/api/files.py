"""The API of files. Their bytes are streamed both ways."""

from collections.abc import AsyncIterator, Iterable
from typing import Any

from django.db.models import Exists, OuterRef, Q, QuerySet
from django.db.models.functions import Now
from django.http import HttpRequest, StreamingHttpResponse
from django.utils.http import content_disposition_header
from ninja import Query, Router, Status
from pydantic import BaseModel, Field

from outbox.api.access import caller, caller_name, find
from outbox.base.content import Attachment, Label
from outbox.base.errors import NotFound
from outbox.db.threads import in_thread
from outbox.files.streams import Streams
from outbox.models import FileUse, StoredFile

router = Router(tags=["Files"])

BODY = "raven_reliability.body"  # in a request's META: the pieces of an upload, as they arrive
BYTES = {"content": {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}}
NAME: Any = Query("", description="Its file name.")  # type: ignore[type-arg]


class Uploaded(BaseModel):
    id: str = Field(description="Attach the file by this.")
    name: str = Field(description="Its file name.")
    type: str = Field(description="Its media type.")
    size: int = Field(description="In bytes.")


@router.post("/files", response={201: Uploaded}, openapi_extra={"requestBody": BYTES})
async def upload(request: HttpRequest, name: Label = NAME) -> Status[Uploaded]:
    """Store the request's body as a file. Attach it as `{"id": …}` within a day, or it is dropped."""
    declared = request.headers.get("Content-Length", "")
    pieces = request.META.get(BODY) or _whole(request)
    file = await Streams(in_thread, caller_name(request)).write(
        name, request.headers.get("Content-Type", ""), pieces, int(declared) if declared.isdecimal() else None
    )
    return Status(201, Uploaded(**file))


@router.get("/files/{id}", openapi_extra={"responses": {200: {"description": "The bytes", **BYTES}}})
async def download(request: HttpRequest, id: str) -> StreamingHttpResponse:
    """For a client that uploaded the file, or may touch its turn or delivery."""
    file = await find(_readable(request), id)
    headers = {
        "Content-Length": str(file.size),
        "Content-Disposition": content_disposition_header(as_attachment=True, filename=file.name),
        "Content-Security-Policy": "sandbox",  # it shares its origin with the admin
        "Cache-Control": "no-store",
    }
    return StreamingHttpResponse(Streams(in_thread).read(file.id), content_type=file.type, headers=headers)


async def require_files(request: HttpRequest, attachments: Iterable[Attachment]) -> None:
    """An id is taken only from a client that may read it."""
    ids = {one.id for one in attachments if one.id}
    if ids and await in_thread(_readable(request).filter(id__in=ids).count) < len(ids):
        raise NotFound("attachments: this token has no file with that id")


def _readable(request: HttpRequest) -> QuerySet[StoredFile]:
    client = caller(request)
    may_touch = Q(delivery__channel__name__in=client.channels) | Q(agent__in=client.agents)
    theirs = Q(uploader=caller_name(request)) | Exists(FileUse.objects.filter(may_touch, file=OuterRef("pk")))
    return StoredFile.objects.filter(theirs, Q(uses__gt=0) | Q(expires_at__gt=Now()), is_whole=True)


async def _whole(request: HttpRequest) -> AsyncIterator[bytes]:
    """Under Django's test client."""
    yield request.body
