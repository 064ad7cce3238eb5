"""Email: thread a reply under the mail that it answers, even after a restart, and read what SMTP says to it."""

import smtplib
from collections.abc import Sequence
from typing import Any

from raven_reliability.bridge.host import Place
from raven_reliability.bridge.internals.adapters import Adapter
from raven_reliability.bridge.internals.hooks import require
from raven_reliability.bridge.internals.watch import posting
from raven_reliability.client import Outcome


class Mail(Adapter):
    def __init__(self, channel: Any) -> None:
        super().__init__(channel)
        require(channel, "_last_subject", "_last_message_id", "_mailbox")
        require(channel._mailbox, "smtp_send")
        channel._mailbox.smtp_send = posting(_explain)(channel._mailbox.smtp_send)

    async def send(self, place: Place, text: str, files: Sequence[str]) -> Outcome | None:
        channel = self.channel
        for name, latest in (("subject", channel._last_subject), ("message_id", channel._last_message_id)):
            if value := place.extras.get(name):
                latest[place.chat_id] = " ".join(str(value).split())  # a line break would make the header invalid
        if place.chat_id in channel._last_subject and not channel.config.auto_reply_enabled:
            return Outcome("rejected", "auto_reply_off")
        return await super().send(place, text, files)


def _explain(error: Exception) -> Outcome:
    match error:
        case smtplib.SMTPRecipientsRefused():
            return _refused(min(code for code, _ in error.recipients.values()))
        case smtplib.SMTPDataError() | smtplib.SMTPSenderRefused(smtp_code=552):  # too large
            return _refused(error.smtp_code)
        case smtplib.SMTPAuthenticationError() | smtplib.SMTPSenderRefused() | smtplib.SMTPConnectError():
            return Outcome("blocked", f"smtp_{error.smtp_code}")
        case smtplib.SMTPServerDisconnected() | smtplib.SMTPResponseException():  # perhaps only at QUIT
            return Outcome("unknown", "connection_lost")
        case OSError():  # once it is connected, smtplib turns these into SMTPServerDisconnected
            return Outcome("blocked", "unreachable")
    return Outcome("rejected", type(error).__name__)


def _refused(code: int) -> Outcome:
    return Outcome("rejected" if code >= 500 else "retry", f"smtp_{code}")
