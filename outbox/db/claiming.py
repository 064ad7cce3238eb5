"""How due turns and due messages are both claimed: read candidates with no lock, then lock and check them."""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

from django.db import connection

from outbox.db.isolation import SetAside, together_or_singly, within_size

Claimed = TypeVar("Claimed")

# Asking this writes to each conversation that it passes, so it is only for a second look.
NOT_LOCKED = "AND EXISTS (SELECT 1 FROM outbox_conversation WHERE id = conversation_id FOR SHARE SKIP LOCKED)"

unclaimable = SetAside()


class Candidate(NamedTuple):
    id: str
    conversation_id: str
    size: int


def claim_some(
    find: Callable[[str], list[Candidate]], claim: Callable[[list[Candidate]], list[Claimed]]
) -> list[Claimed]:
    """`find` takes a further condition for its query, and leaves out `unclaimable`. `claim` skips what is locked."""

    def take(candidates: list[Candidate]) -> list[Claimed]:
        fitting = within_size(candidates, lambda candidate: candidate.size)
        return together_or_singly(claim, fitting, lambda candidate, _: unclaimable.add(candidate.id))

    candidates = find("")
    if (claimed := take(candidates)) or not candidates or connection.vendor == "sqlite":
        return claimed
    return take([candidate for candidate in find(NOT_LOCKED) if candidate not in candidates])
