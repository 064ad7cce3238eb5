"""Messages that were sent in one go: an album, or forwards with their comment.

Telegram gives each an update of its own, and never says that the last has come. In a group only one of them mentions
us, and that makes them all ours. So their updates stay unconfirmed for a moment, and a crash loses none of them.
"""

import time
from dataclasses import dataclass, field
from typing import Any

from raven_reliability.channels.telegram.content import Json
from turns.intake.incoming import Author, Heard

WAIT_SECONDS = 3  # for the next of them to arrive
SENT_WITHIN_SECONDS = 2  # between a forward and its comment, by dates that are rounded to the second


@dataclass
class Bundle:
    first_update_id: Any
    last: Heard
    last_date: Any
    until: float = 0
    addressed: bool = False
    overheard: list[Heard] = field(default_factory=list)

    def goes_on_with(self, message: Heard, date: Any) -> bool:
        if message.album and message.album == self.last.album:
            return True
        close = type(date) is type(self.last_date) is int and date - self.last_date <= SENT_WITHIN_SECONDS
        return close and (message.forwarded or self.last.forwarded) and not message.for_others


class Bundles:
    def __init__(self) -> None:
        self._open: dict[Author, Bundle] = {}

    def join(self, read: list[tuple[Json, Heard]]) -> list[Heard]:
        """The messages of one poll, and any from earlier polls that now turn out to be for us."""
        messages: list[Heard] = []
        for update, message in read:
            if message.change or message.click:
                messages.append(message)
                continue
            bundle, message = self._add(update, message)
            bundle.addressed |= message.addressed
            if bundle.addressed:
                ours, bundle.overheard = [*bundle.overheard, message], []
                messages = [one for one in messages if not any(one is other for other in ours)]
                messages += [one.model_copy(update={"addressed": True, "for_others": False}) for one in ours]
            else:  # it may still be a command or an answer
                bundle.overheard.append(message)
                messages.append(message)
        self._open = {author: bundle for author, bundle in self._open.items() if bundle.until > time.monotonic()}
        return messages

    def first_update_ids(self) -> list[int]:
        """Of the bundles that a later message could still depend on, or decide."""
        in_groups = (bundle.first_update_id for bundle in self._open.values() if not bundle.last.direct)
        return [number for number in in_groups if type(number) is int]

    def _add(self, update: Json, message: Heard) -> tuple[Bundle, Heard]:
        bundle, date = self._open.pop(message.author, None), update["message"].get("date")
        if not (bundle and bundle.goes_on_with(message, date)):
            bundle = Bundle(update.get("update_id"), message, date)
        elif not (message.forwarded or bundle.last.forwarded):  # each item of an album repeats what it replies to
            for_others = message.for_others or bundle.last.for_others
            message = message.model_copy(update={"quotes": (), "omitted": False, "for_others": for_others})
        bundle.last, bundle.last_date, bundle.until = message, date, time.monotonic() + WAIT_SECONDS
        if message.addressed or message.album or message.forwarded:
            self._open[message.author] = bundle
        return bundle, message
