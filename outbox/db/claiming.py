"""How due turns and due messages are both claimed: read candidates with no lock, then lock and check them."""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

from django.db import connection

from outbox.db.isolation import SetAside, together_or_singly, within_size

Claimed = TypeVar("Claimed")

unclaimable = SetAside()


class Candidate(NamedTuple):
    id: str
    conversation_id: str
    size: int


def claim_some(
    find: Callable[[bool], list[Candidate]], claim: Callable[[list[Candidate]], list[Claimed] | None]
) -> list[Claimed]:
    """`find` leaves out `unclaimable` and, if asked to, what is locked. `claim` skips what is locked.

    `claim` returns None if it gave way to another claimer, whose candidates a second look would lock.
    """
    gave_way = False

    def try_to_claim(candidates: list[Candidate]) -> list[Claimed]:
        nonlocal gave_way
        gave_way = (claimed := claim(candidates)) is None
        return claimed or []

    def take(candidates: list[Candidate]) -> list[Claimed]:
        fitting = within_size(candidates, lambda candidate: candidate.size)
        return together_or_singly(try_to_claim, fitting, lambda candidate, _: unclaimable.add(candidate.id))

    candidates = find(False)
    if (claimed := take(candidates)) or gave_way or not candidates or connection.vendor == "sqlite":
        return claimed
    return take([candidate for candidate in find(True) if candidate not in candidates])
