"""What the caller of the API may touch. Whatever it may not is answered as if it did not exist."""

import re
from typing import Any, Protocol, TypeVar

from django.db.models import QuerySet
from django.http import HttpRequest

from outbox.errors import NotFound
from outbox.ids import ID_PATTERN

Row = TypeVar("Row")


class Caller(Protocol):
    channels: list[str]
    agents: list[str]


def caller(request: HttpRequest) -> Caller:
    client: Caller = request.auth  # type: ignore[attr-defined]
    return client


def require_channel(request: HttpRequest, name: str) -> None:
    if name not in caller(request).channels:
        raise NotFound("channel: this token has no channel of that name")


def find(visible: QuerySet[Any, Row], pk: str) -> Row:
    rows = visible.filter(pk=pk) if re.fullmatch(ID_PATTERN, pk) else ()
    for row in rows:
        return row
    raise NotFound(f"this token has no {visible.model._meta.verbose_name} with that id")
