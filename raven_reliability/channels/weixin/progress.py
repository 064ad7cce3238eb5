"""Typing, which uses up no reply. It takes a ticket for each person."""

from outbox.transport import Outcome, Outgoing
from raven_reliability.channels.answers import SENT, Refusal
from raven_reliability.channels.fading import briefly
from raven_reliability.channels.transfers import seconds_tried
from raven_reliability.channels.weixin.api import LOGIN_EXPIRED, Bot

TYPING_EVERY_SECONDS = 5  # as Tencent's own client repeats it
TYPING, STOPPED = 1, 2
MOST_TICKETS = 1000
FADED_SECONDS = 300  # Tencent does not say how long typing shows, but it has to be repeated to stay


class Typing:
    def __init__(self) -> None:
        self._tickets: dict[str, str] = {}

    async def show(self, bot: Bot, message: Outgoing) -> Outcome:
        """A refusal of typing is kept from the outbox, which would hold answers back for it."""
        try:
            outcome = await briefly(self._set(bot, message, TYPING))
        except Refusal as refusal:
            return refusal.outcome if refusal.code == LOGIN_EXPIRED else Outcome(outcome="retry", code=refusal.code)
        return SENT if outcome == SENT else Outcome(outcome="unknown", code=outcome.code)  # so that it is stopped

    async def stop(self, bot: Bot, message: Outgoing) -> Outcome:
        """Typing that cannot be stopped is left to fade, and fails no delivery."""
        try:
            outcome = await briefly(self._set(bot, message, STOPPED))
        except Refusal as refusal:
            return refusal.outcome if refusal.code == LOGIN_EXPIRED else SENT
        return SENT if seconds_tried(message) > FADED_SECONDS else outcome

    async def _set(self, bot: Bot, message: Outgoing, status: int) -> None:
        """A ticket is kept only while it works, so one that has expired is replaced at the next call."""
        person = message.conversation
        if not (ticket := self._tickets.pop(person, None)):
            config = await bot.call(
                "getconfig", ilink_user_id=person, context_token=message.context.get("context_token")
            )
            if not (ticket := config.get("typing_ticket")):
                return
        await bot.call("sendtyping", ilink_user_id=person, typing_ticket=ticket, status=status)
        if len(self._tickets) >= MOST_TICKETS:
            del self._tickets[next(iter(self._tickets))]
        self._tickets[person] = ticket
