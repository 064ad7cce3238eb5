"""What may be shown of an answer that is still growing. No piece costs more because of those before it."""

import asyncio
import re

from outbox.base.content import tail
from turns.runners.verbs import MAX_DRAFT_LENGTH

OPENING, CLOSING = "<think>", "</think>"
# Kept short, or the draft's end might begin in the middle of one, where nothing could tell that it is an image.
IMAGE_DATA = re.compile(r"(;base64,[A-Za-z0-9+/]{64})[A-Za-z0-9+/]+")


class Words:
    """It leaves out the thoughts that an answer begins with, wherever the stream cuts the tags."""

    def __init__(self) -> None:
        self.changed = asyncio.Event()
        self._thinking = self._answering = False
        self._undecided = ""  # perhaps the beginning of a tag
        self._read = ""
        self._unread: list[str] = []

    def add(self, piece: str) -> None:
        if piece := piece if self._answering else self._after_thoughts(self._undecided + piece):
            self._answering = True
            self._unread.append(piece)
            self.changed.set()

    def read(self) -> str:
        """As much of its end as a draft holds."""
        self._read = tail(IMAGE_DATA.sub(r"\1", self._read + "".join(self._unread)), MAX_DRAFT_LENGTH)
        self._unread.clear()
        self.changed.clear()
        return self._read

    def _after_thoughts(self, text: str) -> str:
        while True:
            if self._thinking:
                thoughts, closed, text = text.partition(CLOSING)
                if not closed:
                    self._undecided = thoughts[-len(CLOSING) :]
                    return ""
            text = text.lstrip()
            self._thinking = text.startswith(OPENING)
            if not self._thinking:
                self._undecided = text if OPENING.startswith(text) else ""
                return "" if self._undecided else text
