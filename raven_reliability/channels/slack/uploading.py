"""Send a file: upload its bytes, commit its id, and only then share it. Slack shares an id once."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from aiohttp import ClientError
from django.conf import settings

from outbox.base.http import retry_after
from outbox.transport import Outcome, Step
from raven_reliability.channels.answers import SENT, Refusal
from raven_reliability.channels.slack.api import Answer
from raven_reliability.channels.slack.mrkdwn import escape
from raven_reliability.channels.slack.posting import THREAD_GONE, Posting
from raven_reliability.channels.transfers import EMPTY, FileBody, seconds_tried, upload_unseen

EXPIRED = {"file_not_found", "file_deleted"}
SHOWS_WITHIN_SECONDS = 120  # Slack scans a file before it shows it
ASK_EVERY_SECONDS = 0.5


@dataclass(frozen=True, repr=False)
class Uploading(Posting):
    """Its step has the file's `id`. Once an id has been given up, it has `again`, and `unsure` if that one may show."""

    @property
    def step(self) -> dict[str, Any]:
        return self.message.step or {}

    async def send(self) -> Outcome:
        return await self._paced(self._share, self._posts) if "id" in self.step else await self._upload()

    async def find(self) -> Outcome | None:
        if "id" not in self.step:
            return None
        try:
            return await self._shown()
        except Refusal as refusal:
            if refusal.code in EXPIRED:
                return None
            outcome = await self._about_this_file(Answer(refusal.code, retry_after=refusal.retry_after))
            return Outcome(outcome="unknown", code=refusal.code) if outcome.outcome == "rejected" else outcome

    async def _upload(self) -> Outcome:
        if not ((file := self.message.file) and file["size"]):
            return EMPTY
        answer = await self.api.call("files.getUploadURLExternal", filename=file["name"], length=file["size"])
        match answer.body:
            case {"upload_url": str(url), "file_id": str(file_id)} if not answer.error:
                return await upload_unseen(self.message, self._send_bytes(url, file_id))
        outcome = await self._about_this_file(answer if answer.error else Answer("unreadable_answer"))
        return outcome.model_copy(update={"outcome": "retry"}) if outcome.outcome == "unknown" else outcome

    async def _send_bytes(self, url: str, file_id: str) -> Outcome:
        """The address is signed, so it gets no token."""
        async with self.api.http.post(url, data=FileBody(self.message), allow_redirects=False) as response:
            if response.status != 200:
                raise Refusal(Answer(f"http_{response.status}").outcome(), retry_after(response), response.status)
        return Step(done=self.step | {"id": file_id})

    async def _share(self) -> Outcome:
        if await self._thread_is_gone():
            return THREAD_GONE
        repeat, preface = settings.NOTICES.repeat, self.message.preface
        if self.step.get("unsure") and not preface.startswith(repeat):
            preface = f"{repeat} {preface}"
        answer = await self.api.call(
            "files.completeUploadExternal",
            files=[{"id": self.step["id"]}],
            channel_id=self.place.channel,
            thread_ts=self.place.thread_ts,
            initial_comment=escape(preface).strip() or None,
        )
        if not answer.error:
            return await self._wait_until_shown()
        outcome = await self._about_this_file(answer)
        if outcome.outcome != "rejected":
            return outcome
        if not self.message.maybe_sent:  # an upload that waited through an outage may have expired
            is_stale = answer.error in EXPIRED and not self.step.get("again")
            return Step(done={"again": True}) if is_stale else outcome
        # The earlier try may have used the id up. If we can look, give its share time to show.
        if not self.message.preface.startswith(repeat) and seconds_tried(self.message) < SHOWS_WITHIN_SECONDS:
            return Outcome(outcome="unknown", code="not_shown_yet")
        return outcome if self.step.get("unsure") else Step(done={"again": True, "unsure": True})

    async def _wait_until_shown(self) -> Outcome:
        """Or the next message would overtake it. It is sent, however this ends."""
        with suppress(Refusal, ClientError, OSError):
            async with asyncio.timeout(settings.SEND_TIMEOUT_SECONDS / 3):
                while not (outcome := await self._shown()):
                    await asyncio.sleep(ASK_EVERY_SECONDS)
                return outcome
        return SENT

    async def _shown(self) -> Outcome | None:
        answer = await self.api.call("files.info", file=self.step["id"])
        if answer.error:
            raise answer.refusal()
        match answer.body:
            case {"file": {"shares": {"public": {self.place.channel: [dict(share), *_]}}}} | {
                "file": {"shares": {"private": {self.place.channel: [dict(share), *_]}}}
            }:
                if self.place.thread_ts and not share.get("thread_ts"):
                    deleted = await self._delete_stray(share.get("ts"))
                    return THREAD_GONE if deleted else Outcome(outcome="unknown", code="stray_post")
                return Outcome(outcome="sent", receipt=share.get("ts"))
        return None

    async def _about_this_file(self, answer: Answer) -> Outcome:
        """While the token itself is good, no trouble with files holds up another conversation."""
        outcome = answer.outcome()
        if outcome.outcome == "blocked" and not (await self.api.call("auth.test")).error:
            return Outcome(outcome="rejected", code=outcome.code)
        return outcome.model_copy(update={"scope": None})
