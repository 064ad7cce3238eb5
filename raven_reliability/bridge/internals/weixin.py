"""Weixin: keep the old cursor until its batch is accepted, and hold what cannot be sent yet."""

import json
import logging
import os
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from raven_reliability.bridge.host import Place
from raven_reliability.bridge.internals.adapters import Adapter
from raven_reliability.bridge.internals.hooks import require
from raven_reliability.client import Outcome

log = logging.getLogger("raven_reliability.bridge")

STATE_FILE = "account.json"


class Weixin(Adapter):
    def __init__(self, channel: Any) -> None:
        super().__init__(channel)
        require(channel, "_updates_buf", "_state_dir", "_token", "_context_tokens")
        self._accepted_cursor: str | None = None  # set while a batch is being taken in
        self._poll, self._save = channel._poll_once, channel._save_state
        channel._poll_once, channel._save_state = self.poll, self.save

    def is_connected(self) -> bool:
        return super().is_connected() and bool(self.channel._token)

    async def poll(self) -> None:
        before = self._accepted_cursor = self.channel._updates_buf
        try:
            await self._poll()
        except BaseException:
            self.channel._updates_buf = before
            raise
        finally:
            self._accepted_cursor = None
        if self.channel._updates_buf != before:
            self.save()

    def save(self) -> None:
        """Raven rewrites the file in place, and a crash in that would lose the login. So it writes a draft."""
        channel, folder, cursor = self.channel, self.channel._dir(), self.channel._updates_buf
        try:
            with tempfile.TemporaryDirectory(dir=folder) as drafts:
                channel._state_dir = Path(drafts)
                channel._updates_buf = cursor if self._accepted_cursor is None else self._accepted_cursor
                self._save()
                with open(Path(drafts, STATE_FILE), "rb") as draft:
                    json.load(draft)  # Raven swallows a failed write
                    os.fchmod(draft.fileno(), 0o600)
                    os.fsync(draft.fileno())
                os.replace(draft.name, folder / STATE_FILE)
        except (OSError, ValueError) as error:
            log.warning("Weixin's state could not be saved (%s); the last one stands.", type(error).__name__)
        finally:
            channel._state_dir, channel._updates_buf = folder, cursor

    async def send(self, place: Place, text: str, files: Sequence[str]) -> Outcome | None:
        if seconds := self.channel._session_remaining_s():
            return Outcome("blocked", "session_expired", retry_after=min(seconds, 60))
        if not self.channel._context_tokens.get(place.chat_id):  # it comes with that person's next message
            return Outcome("blocked", "no_context_token", scope="conversation")
        return await super().send(place, text, files)
