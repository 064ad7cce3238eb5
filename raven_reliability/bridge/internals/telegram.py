"""Telegram: confirm an update only once it is accepted, and report a send that fails. Raven does neither."""

import asyncio
import logging
import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from typing import Any

import httpx
from telegram import error as errors

from outbox.base.backoff import Backoff
from raven_reliability.bridge.host import Place
from raven_reliability.bridge.internals.adapters import Adapter
from raven_reliability.bridge.internals.hooks import hook, require
from raven_reliability.client import Outcome

log = logging.getLogger("raven_reliability.bridge")

POLL_SECONDS = 25
BETWEEN_POLLS = Backoff(0.25, 15)  # that have failed
ADDRESSED_COMMAND = re.compile(r"(/\w+)@\w+")  # as a group's menu writes it
OUR_COMMANDS = {"status": "See how your requests stand", "retry": "Run an interrupted or failed request again"}


class Telegram(Adapter):
    def __init__(self, channel: Any) -> None:
        super().__init__(channel)
        require(channel, "_app", "_group_tasks", "BOT_COMMANDS", "_on_help")
        channel.BOT_COMMANDS = [*channel.BOT_COMMANDS, *OUR_COMMANDS.items()]
        channel._on_help = channel._on_command  # the adapter's own answer would leave our commands out
        self._polling: asyncio.Task[None] | None = None

        # The library's own poller confirms updates as soon as it has queued them, and Raven has it drop the backlog.
        async def start_polling(*_: Any, **__: Any) -> None:
            channel._app.add_handler(hook("CommandHandler")(list(OUR_COMMANDS), channel._on_command))
            self._polling = asyncio.create_task(self._poll(channel._app))

        async def stop(*_: Any) -> None:
            if self._polling:
                self._polling.cancel()

        hook("Updater").start_polling, hook("Updater").stop = start_polling, stop

    def message_id(self, extras: Mapping[str, Any]) -> str | None:
        return f"{self.channel._bot_id}:{super().message_id(extras)}"  # another bot counts from 1 again

    def text(self, written: str) -> str:
        return command[1] if (command := ADDRESSED_COMMAND.fullmatch(written.strip())) else written

    async def _poll(self, application: Any) -> None:
        offset, failures, bot = None, 0, application.bot
        while True:
            try:
                if offset is None:
                    await bot.delete_webhook(drop_pending_updates=False)
                # An album's pictures are gathered for a moment, in a task that Raven forgets before it publishes them.
                albums = set()
                for update in await bot.get_updates(offset, timeout=POLL_SECONDS, allowed_updates=["message"]):
                    await application.process_update(update)
                    albums.update(self.channel._group_tasks.values())
                    offset = update.update_id + 1
                await asyncio.gather(*albums)  # one that a shutdown cancels ends the polling, unconfirmed
                offset, failures = offset or 0, 0
            except Exception as error:  # its text can hold the token
                log.warning("Polling Telegram failed (%s).", type(error).__name__)
                failures += 1
                await asyncio.sleep(BETWEEN_POLLS.after_tries(failures))

    async def send_part(self, place: Place, text: str, file: str | None) -> Outcome | None:
        await self.stop_typing(place.chat_id)
        topic = place.extras.get("message_thread_id") if place.extras.get("is_forum") else None
        address = {"chat_id": place.chat_id, "message_thread_id": topic}
        try:
            await (self._send_file(address, Path(file)) if file else self._send_text(address, text))
        except errors.TelegramError as error:
            return _outcome(error)
        return None

    async def _send_text(self, address: dict[str, Any], text: str) -> None:
        bot = self.channel._app.bot
        try:
            await bot.send_message(**address, text=hook("telegram.to_html")(text), parse_mode="HTML")
        except errors.BadRequest:
            await bot.send_message(**address, text=text)

    async def _send_file(self, address: dict[str, Any], path: Path) -> None:
        if (kind := hook("telegram.file_kind")(str(path))) in ("photo", "voice", "audio"):
            with suppress(errors.BadRequest):  # a photo's limits are tighter than a document's
                return await self._upload(address, kind, path)
        return await self._upload(address, "document", path)

    async def _upload(self, address: dict[str, Any], kind: str, path: Path) -> None:
        send = getattr(self.channel._app.bot, f"send_{kind}")
        with path.open("rb") as file:
            # The send's own time limit fits the file. The library's would cut a slow upload short.
            await send(**address, **{kind: file}, read_timeout=None, write_timeout=None)


def _outcome(error: Any) -> Outcome:
    if isinstance(error, errors.RetryAfter):
        wait = error.retry_after
        return Outcome("retry", "http_429", wait.total_seconds() if isinstance(wait, timedelta) else wait)
    if isinstance(error, errors.InvalidToken):
        return Outcome("blocked", "http_401")
    if isinstance(error, errors.Forbidden | errors.BadRequest | errors.ChatMigrated):
        return Outcome("rejected", "http_403" if isinstance(error, errors.Forbidden) else "http_400")
    if "too large" in error.message.lower():  # a 413, for which the library has no class
        return Outcome("rejected", "too_large")
    if isinstance(error.__cause__, httpx.ConnectError | httpx.ConnectTimeout | httpx.PoolTimeout):
        return Outcome("blocked", "unreachable")
    return Outcome("unknown", "timeout" if isinstance(error, errors.TimedOut) else "connection_lost")
