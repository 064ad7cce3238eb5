"""Read Slack's events, from either connection or from history, into messages."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from raven_reliability.channels.reading import UNREADABLE, joined, string
from raven_reliability.channels.slack.api import Bot
from raven_reliability.channels.slack.content import Content
from raven_reliability.channels.slack.mrkdwn import as_written
from raven_reliability.channels.slack.places import Place
from turns.intake.incoming import Heard

SUBTYPES = (None, "", "file_share", "thread_broadcast", "me_message")


def is_signed(secret: str, headers: Mapping[str, str], body: bytes) -> bool:
    # Imported here because it loads all of the SDK's clients, and only the web process needs it.
    from slack_sdk.signature import SignatureVerifier

    try:
        return SignatureVerifier(secret).is_valid_request(body, headers)
    except (ValueError, OverflowError):  # an empty secret, or a timestamp too large for a float
        return False


def authorization(payload: dict[str, Any]) -> dict[str, Any]:
    """The installation that an event was sent to, if Slack says."""
    match payload.get("authorizations"):
        case [dict(first), *_] if first.get("is_bot", True):
            return first
    return {}


@dataclass
class Reader:
    """Collects the messages of some events, and counts those with no sender or no place to answer in."""

    channel: str
    bot: Bot
    allows: Callable[[str], bool]
    messages: list[Heard] = field(default_factory=list)
    skipped: int = 0

    def add_callback(self, payload: Any, *, delayed: bool) -> None:
        try:
            if payload.get("type", "event_callback") == "event_callback":
                team = authorization(payload).get("team_id") or payload.get("team_id") or ""
                self.add(payload["event"], team, delayed=delayed)
        except UNREADABLE:
            self.skipped += 1

    def add(self, event: Any, team: str, *, delayed: bool) -> None:
        try:
            if self._is_wanted(event):
                self.messages.append(self._read(event, team, delayed))
        except UNREADABLE:
            self.skipped += 1

    def _is_wanted(self, event: dict[str, Any]) -> bool:
        if event["type"] not in ("message", "app_mention") or event.get("subtype") not in SUBTYPES:
            return False
        if event.get("bot_id") or event.get("bot_profile") or self.bot.wrote(event):
            return False
        return event["user"] != "USLACKBOT" and self.allows(event["user"])

    def _read(self, event: dict[str, Any], team: str, delayed: bool) -> Heard:
        ts, content = event.get("ts") or event["event_ts"], Content()
        typed = content.part(string, event.get("text") or "")
        direct = event.get("channel_type") == "im" or event["channel"].startswith("D")
        thread_ts = event.get("thread_ts") or (None if direct else ts)
        place = Place(channel=event["channel"], thread_ts=thread_ts, ts=ts, direct=direct, team=team, bot=self.bot.user)
        # Until Slack has told us who we are, a mention at the start is taken for ours.
        ours = f"<@{re.escape(self.bot.user)}" if self.bot.user else r"^<@\w+"
        text, mentions = re.subn(ours + r"(\|[^<>]*)?>:? ?", "", typed)
        addressed = direct or event["type"] == "app_mention" or bool(mentions and self.bot.user)
        return content.heard(
            joined([as_written(text).strip(), content.extras(event, as_written(typed))]),
            mentioned=bool(mentions),
            forwarded=content.has_a_forward and not text.strip(),
            channel=self.channel,
            conversation=place.conversation,
            message_id=f"{team}:{ts}",  # the same for `message` and `app_mention`
            sender=event["user"],
            context=place.model_dump(exclude_defaults=True),
            addressed=addressed,
            written_at=datetime.fromtimestamp(float(ts), UTC) if delayed else None,
        )
