"""What the listener keeps across a restart: its session, how far it has heard, and how often it has identified."""

import time
from datetime import UTC, datetime
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from raven_reliability.channels.discord.places import first_id_at, made_at

# Discord resets the token of a bot that identifies over 1,000 times in a day. These allow 20 + 288.
BURST = 20
REGAINED_SECONDS = 300
APART_SECONDS = 5  # Discord's least
GAP_SECONDS = 86400  # for which a gap is remembered
MOST_GAPS = 10


class Stored(BaseModel):
    model_config = ConfigDict(hide_input_in_errors=True)


class Identifies(Stored):
    """A count that falls by one in each `REGAINED_SECONDS`."""

    count: float = 0
    last_at: float = 0

    def seconds_to_wait(self) -> float:
        return max((self.count + 1 - BURST) * REGAINED_SECONDS, APART_SECONDS) - self._seconds_since()

    def add_one(self) -> None:
        self.count, self.last_at = max(self.count - self._seconds_since() / REGAINED_SECONDS, 0) + 1, time.time()

    def _seconds_since(self) -> float:
        self.last_at = min(self.last_at, time.time())  # the clock may have gone back
        return time.time() - self.last_at


class Session(Stored):
    id: str
    url: str
    sequence: int = 0
    failed_resumes: int = 0  # in a row


class Gap(Stored):
    """The ids between which we had no session."""

    after: int
    until: int


class Cursor(Stored):
    bot: str
    heard_until: int = 0  # an id. Every message up to it has been heard
    latest: int = 0  # the greatest id that has been heard
    is_behind: bool = False  # what followed `heard_until` has to be read from history
    gaps: list[Gap] = []
    session: Session | None = None
    identifies: Identifies = Identifies()

    @classmethod
    def of(cls, stored: Any, bot: str) -> Self:
        fresh = cls(bot=bot)
        try:
            cursor = cls.model_validate(stored)
        except ValidationError:
            return fresh
        return cursor if cursor.bot == bot else fresh.model_copy(update={"identifies": cursor.identifies})

    def begin(self, session: Session) -> None:
        """Stored together: if we crash while catching up, the resumed session must still know of the gap."""
        self.session, self.is_behind, now = session, bool(self.heard_until), first_id_at(datetime.now(UTC))
        if self.is_behind:
            self.gaps = [*self.recent_gaps(), Gap(after=self.heard_until, until=now)][-MOST_GAPS:]
        self.heard_until = self.heard_until or now  # a new bot has missed nothing

    def recent_gaps(self) -> list[Gap]:
        return [gap for gap in self.gaps if time.time() - made_at(str(gap.until)).timestamp() < GAP_SECONDS]

    def note_live(self, id: int) -> None:
        """An id below `heard_until` shows that our clock, from which that began, is ahead of Discord's."""
        self.latest, self.heard_until = max(self.latest, id), min(self.heard_until, id - 1)
