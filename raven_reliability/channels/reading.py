"""Read a message part by part, so that an unreadable part is noted and the other parts are kept."""

from collections.abc import Callable, Iterable
from typing import Any

from outbox.base.content import MAX_ATTACHMENTS, MAX_ID_LENGTH, MAX_TEXT_BYTES, Attachment, clean
from turns.intake.incoming import Heard, Quote

# What reading JSON of the wrong shape raises.
UNREADABLE = (AttributeError, LookupError, OverflowError, RecursionError, TypeError, ValueError)
LEFT_OUT = "[Part of this message could not be read.]"
LONGEST_QUOTE = MAX_TEXT_BYTES // 4  # in characters, so that it fits whatever they are


class Reading:
    """One message's files so far, and whether anything was left out."""

    def __init__(self) -> None:
        self.files: list[Attachment] = []
        self.incomplete = False

    def part(self, read: Callable[[Any], str], source: Any) -> str:
        """The text of one part. If `read` raises, that part is left out."""
        try:
            return string(read(source))
        except UNREADABLE:
            self.incomplete = True
            return ""

    def parts(self, read: Callable[[Any], str], sources: Any, gap: str = "\n\n") -> str:
        listed = sources if isinstance(sources, list) else [sources] if sources else []
        return joined((self.part(read, source) for source in listed), gap)

    def attach(self, url: str, type: str | None = None, name: str | None = None, missing: str | None = None) -> None:
        if len(self.files) >= MAX_ATTACHMENTS:
            raise ValueError("too many files")
        self.files.append(Attachment(url=url, type=type, name=name[:MAX_ID_LENGTH] if name else None, missing=missing))

    def heard(self, text: str, *, mentioned: bool, **envelope: Any) -> Heard:
        """An empty message must have held something that we cannot read, unless it was only a mention of us."""
        blank = not (text.strip() or self.files)
        text = clean(joined([text, LEFT_OUT if self.incomplete else ""]))
        if (blank and (self.incomplete or not mentioned)) or len(text.encode()) > MAX_TEXT_BYTES:
            return Heard(text="", unreadable=True, **envelope)
        return Heard(text=text, attachments=tuple(self.files), incomplete=self.incomplete, **envelope)

    def quote(self, text: str, *, sender_name: str, **source: Any) -> Quote | None:
        """The same, as someone else's words. None if it held nothing that we can read."""
        if not (text.strip() or self.files):
            return None
        self.incomplete |= len(text) > LONGEST_QUOTE
        text = joined([text[: LONGEST_QUOTE - len(LEFT_OUT)], LEFT_OUT]) if self.incomplete else text
        return Quote(text=text, attachments=tuple(self.files), sender_name=sender_name[:MAX_ID_LENGTH], **source)


def string(value: Any) -> str:
    if not isinstance(value, str):
        raise TypeError("not text")
    return value


def joined(texts: Iterable[str], gap: str = "\n\n") -> str:
    return gap.join(filter(None, texts))


def quoted(text: str) -> str:
    return "\n".join(f"> {line}".rstrip() for line in text.splitlines())


def labelled(label: str, address: str) -> str:
    return f"{label} ({address})" if label not in ("", address) else address


def table(rows: Iterable[Iterable[str]]) -> str:
    return "\n".join(f"| {' | '.join(map(_cell, row))} |" for row in rows)


def _cell(text: str) -> str:
    return " ".join(text.split()).replace("|", "\\|")
