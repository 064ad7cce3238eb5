"""What the caller of the API may touch. Whatever it may not is answered as if it did not exist."""

import re
from typing import Any, Protocol, TypeVar

from django.conf import settings
from django.db.models import QuerySet
from django.http import HttpRequest

from outbox.base.errors import NotFound
from outbox.db.threads import in_thread
from outbox.ids import ID_PATTERN

Row = TypeVar("Row")


class Caller(Protocol):
    channels: list[str]
    agents: list[str]


def caller(request: HttpRequest) -> Caller:
    client: Caller = request.auth  # type: ignore[attr-defined]
    return client


def caller_name(request: HttpRequest) -> str:
    client: object = caller(request)
    return next(name for name, one in settings.CONFIG.clients.items() if one is client)


def require_channel(request: HttpRequest, name: str) -> None:
    if name not in caller(request).channels:
        raise NotFound("channel: this token has no channel of that name")


async def find(visible: QuerySet[Any, Row], pk: str) -> Row:
    for row in await in_thread(lambda: list(visible.filter(pk=pk))) if re.fullmatch(ID_PATTERN, pk) else ():
        return row
    raise NotFound(f"this token has no {visible.model._meta.verbose_name} with that id")
