"""A channel whose adapter claims its messages through the API and sends them itself."""

from typing import ClassVar

from pydantic import Field

from outbox.base.content import Attachments, stored, tail
from outbox.transport import AfterUnknown, Part, Transport
from raven_reliability.channels.splitting import preface_room, split_plain


class Pull(Transport):
    """An adapter of your own, or `chat`, which fetches the replies."""

    max_length: int | None = Field(None, ge=10)
    after_unknown: AfterUnknown = "mark"

    pulled: ClassVar[bool] = True
    uploads: ClassVar[bool] = True

    @property
    def unknown_policy(self) -> AfterUnknown:
        return self.after_unknown

    @property
    def length_limit(self) -> int | None:
        return self.max_length

    def plan(self, text: str, attachments: Attachments) -> list[Part]:
        if self.max_length is None:
            return super().plan(text, attachments)
        chunks = split_plain(text, max(self.max_length - preface_room(), self.max_length // 2))
        # Platforms refuse a blank message, which would fail the rest of the reply.
        *first, last = [chunk for chunk in chunks if chunk.strip()] or [""]
        return [*({"text": chunk} for chunk in first), {"text": last, "attachments": stored(attachments)}]

    def plan_draft(self, text: str, activity: str, placeholder: str) -> Part:
        return super().plan_draft(tail(text, self.max_length or len(text)), activity, placeholder[: self.max_length])
