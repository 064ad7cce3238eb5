"""Split plain text for a channel with a length limit."""

from django.conf import settings


def preface_room() -> int:
    """The characters that "sent late" and "possible repeat" may add to a chunk, long after it was cut."""
    return len(f"{settings.NOTICES.repeat} {settings.NOTICES.late} ")


def split_plain(text: str, limit: int) -> list[str]:
    """Chunks of at most `limit` characters that join back into `text`, cut at a line or word where one is near."""
    chunks, start = [], 0
    while len(text) - start > limit:
        end = start + limit
        for separator in ("\n\n", "\n", " "):
            if (found := text.rfind(separator, start + limit // 2, start + limit)) >= 0:
                end = found + len(separator)
                break
        chunks.append(text[start:end])
        start = end
    return [*chunks, text[start:]]
