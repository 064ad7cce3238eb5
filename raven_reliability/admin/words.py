"""How values read on a page."""

from datetime import datetime
from typing import Any
from urllib.parse import urlencode

from django.db.models import Model
from django.urls import reverse
from django.utils.html import format_html, format_html_join

from outbox.ids import fingerprint_of
from raven_reliability.admin.sealing import seal
from turns.models import Turn
from turns.monitoring.concerns import counted, in_bytes


def duration(seconds: float) -> str:
    for unit, size in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.0f} {unit}"
    return f"{round(max(seconds, 0), 0 if seconds >= 10 else 1):g} s"


def age(instant: datetime | None, now: datetime) -> str:
    return duration((now - instant).total_seconds()) if instant else ""


def moment(instant: datetime | None) -> str:
    return f"{instant:%b %d %H:%M:%S}" if instant else ""


def size(text: str, attachments: Any = ()) -> str:
    """Only counts and sizes: a file's name and type are content."""
    words = [counted(len(text), "character")] if text or not attachments else []
    if attachments:
        words.append(counted(len(attachments), "attachment"))
    if stored := [file["size"] for file in attachments or () if "id" in file]:
        words.append(f"{in_bytes(sum(stored))} stored")
    if missing := sum("missing" in file for file in attachments or ()):
        words.append(f"{missing} missing")
    return ", ".join(words)


def badge(state: str, code: str = "") -> str:
    return format_html('<span class="badge {0}">{0}</span> <span class="code">{1}</span>', state, code)


def turn_badge(turn: Turn) -> str:
    if turn.state == Turn.State.AWAITING_CONFIRMATION:
        return badge(turn.reason, "merged" if turn.merged_into else "")
    return badge(turn.state, "merged" if turn.merged_into else turn.reason)


def monospace(key: str) -> str:
    return format_html('<span class="id">{}</span>', key)


def with_code(words: object) -> str:
    """Show what stands between backticks as code."""
    pieces = str(words).split("`")
    marked = (format_html("<code>{}</code>", piece) if index % 2 else piece for index, piece in enumerate(pieces))
    return format_html_join("", "{}", ((piece,) for piece in marked))


def url(model: type[Model], view: str, *arguments: object, **filters: object) -> str:
    path = reverse(f"admin:{model._meta.app_label}_{model._meta.model_name}_{view}", args=arguments)
    return f"{path}?{urlencode(filters)}" if filters else path


def link(model: type[Model], pk: object, text: object = None) -> str:
    return format_html('<a class="id" href="{}">{}</a>', url(model, "change", pk), text or pk) if pk else ""


def anchor(href: str, text: str) -> str:
    return format_html('<a href="{}">{}</a>', href, text)


def conversation_fingerprint(conversation_id: str) -> str:
    """Its id is a digest already, so a search for this needs no index but the primary key."""
    return fingerprint_of(conversation_id[:8])


def conversation_link(conversation_id: str) -> str:
    href = url(Turn, "conversation", seal(conversation_id))
    return format_html('<a class="id" href="{}">{}</a>', href, conversation_fingerprint(conversation_id))
