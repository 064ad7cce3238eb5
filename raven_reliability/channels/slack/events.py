"""Read Slack's events, from either connection or from history, into messages."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any
from urllib.parse import parse_qs

from raven_reliability.channels.reading import UNREADABLE, joined, string
from raven_reliability.channels.slack.api import Bot
from raven_reliability.channels.slack.buttons import read_click
from raven_reliability.channels.slack.content import OwnContent
from raven_reliability.channels.slack.mrkdwn import as_written
from raven_reliability.channels.slack.names import Names, display_name
from raven_reliability.channels.slack.places import Place, instant
from raven_reliability.channels.strangers import Allows
from turns.intake.incoming import Heard

SUBTYPES = (None, "", "file_share", "thread_broadcast", "me_message")
MENTION = re.compile(r"<(@|!(here|channel|everyone|subteam))")


def is_signed(secret: str, headers: Mapping[str, str], body: bytes) -> bool:
    # Imported here because it loads all of the SDK's clients, and only the web process needs it.
    from slack_sdk.signature import SignatureVerifier

    try:
        return SignatureVerifier(secret).is_valid_request(body, headers)
    except (ValueError, OverflowError):  # an empty secret, or a timestamp too large for a float
        return False


def read_request(body: bytes) -> Any:
    """An event comes as JSON, and a click as a form that holds JSON."""
    return json.loads(body if body.lstrip().startswith(b"{") else parse_qs(body.decode())["payload"][0])


def is_a_bots(message: dict[str, Any]) -> bool:
    return bool(message.get("bot_id") or message.get("bot_profile") or message.get("user") == "USLACKBOT")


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
    allows: Allows
    names: Names = field(default_factory=Names)
    messages: list[Heard] = field(default_factory=list)
    skipped: int = 0

    def add_callback(self, payload: Any, *, delayed: bool) -> None:
        try:
            if payload.get("type", "event_callback") == "event_callback":
                team = authorization(payload).get("team_id") or payload.get("team_id") or ""
                self.add(payload["event"], team, delayed=delayed, is_new=True)
            elif payload["type"] == "block_actions" and self.allows(payload["user"]["id"]):
                self.messages.append(self._click(payload))
        except UNREADABLE:
            self.skipped += 1

    def add(self, event: Any, team: str, *, delayed: bool, is_new: bool = False) -> None:
        """What is read from history is not `is_new`: each start reads some of it again."""
        try:
            if event["type"] not in ("message", "app_mention"):
                return
            if event.get("subtype") in ("message_changed", "message_deleted"):
                self._add_change(event, team)
            elif self._is_wanted(event, str(event.get("ts")) if is_new else ""):
                self.messages.append(self._read(event, team, delayed))
        except UNREADABLE:
            self.skipped += 1

    def _is_wanted(self, message: dict[str, Any], new_message: str = "") -> bool:
        is_a_persons = message.get("subtype") in SUBTYPES and not (is_a_bots(message) or self.bot.wrote(message))
        return is_a_persons and self.allows(message["user"], new_message)

    def _add_change(self, event: dict[str, Any], team: str) -> None:
        now, before = event.get("message") or {}, event.get("previous_message") or {}
        where = {"type": "message", "channel": event["channel"], "channel_type": event.get("channel_type")}
        # A deleted message that has replies is changed into a tombstone.
        if event["subtype"] == "message_deleted" or now.get("subtype") == "tombstone":
            if not before or self._is_wanted(before):
                place = self._place(before | where | {"ts": event.get("deleted_ts") or now["ts"]}, team)
                self.messages.append(Heard(text="", change="deleted", **self._envelope(place)))
        # A link's preview and a new reply also change a message, but not its words.
        elif now.get("edited") and now.get("text") != before.get("text") and self._is_wanted(now):
            self.messages.append(self._read(now | where, team, False).model_copy(update={"change": "edited"}))

    def _click(self, payload: dict[str, Any]) -> Heard:
        user, action = payload["user"]["id"], payload["actions"][0]
        channel = (payload.get("channel") or {}).get("id") or payload["container"]["channel_id"]
        return Heard(
            channel=self.channel,
            conversation=channel,  # the question's own is found by its key
            message_id=f"click:{user}:{action.get('action_ts')}",
            text="",
            sender=user,
            sender_name=self.names.known(user) or display_name(payload["user"]) or user,
            direct=channel.startswith("D"),
            click=read_click(action),
        )

    def _read(self, event: dict[str, Any], team: str, delayed: bool) -> Heard:
        place, content, user = self._place(event, team), OwnContent(), event["user"]
        typed = content.part(string, event.get("text") or "")
        # Until Slack has told us who we are, a mention at the start is taken for ours.
        ours = f"<@{re.escape(self.bot.user)}" if self.bot.user else r"^<@\w+"
        text, mentions = re.subn(ours + r"(\|[^<>]*)?>:? ?", "", typed)
        addressed = place.direct or event["type"] == "app_mention" or bool(mentions and self.bot.user)
        words = joined([as_written(text).strip(), content.extras(event, as_written(typed))])
        name = display_name(event.get("user_profile")) or self.names.known(user)
        written_at = instant({"ts": place.ts})
        return content.heard(
            words,
            mentioned=bool(mentions or content.quotes),
            quotes=tuple(content.quotes),
            forwarded=bool(content.quotes) and not text.strip(),
            sender=user,
            sender_name=name or user,
            wants_context=place.is_reply or not name,
            addressed=addressed,
            for_others=not addressed and bool(MENTION.search(typed)),
            position=0 if place.direct else int(written_at * 10**6),
            written_at=datetime.fromtimestamp(float(written_at), UTC) if delayed else None,
            **self._envelope(place),
        )

    def _place(self, event: dict[str, Any], team: str) -> Place:
        ts = event.get("ts") or event["event_ts"]
        direct = event.get("channel_type") == "im" or event["channel"].startswith("D")
        thread_ts = event.get("thread_ts") or ts  # a thread's first message may name itself
        thread_ts = None if direct and thread_ts == ts else thread_ts
        return Place(channel=event["channel"], thread_ts=thread_ts, ts=ts, direct=direct, team=team, bot=self.bot.user)

    def _envelope(self, place: Place) -> dict[str, Any]:
        return {
            "channel": self.channel,
            "conversation": place.conversation,
            "message_id": f"{place.team}:{place.ts}",  # the same for `message`, `app_mention` and a change
            "context": place.model_dump(exclude_defaults=True),
            "direct": place.direct,
            "place": place.thread_ts or "",
            "room": "" if place.direct else place.channel,
            "in_thread": place.is_reply,
        }
