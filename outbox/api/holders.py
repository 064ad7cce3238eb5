"""What holders say about their claims. Calls that arrive together share one look-up and one commit."""

import re
from collections.abc import Callable, Collection
from typing import Any, Generic, NamedTuple, TypeVar

from outbox.base.errors import NotFound
from outbox.db.group_commit import GroupCommit
from outbox.db.isolation import within_size
from outbox.db.sql import Query
from outbox.db.threads import in_thread
from outbox.db.transitions import SKIPPED, Skipped
from outbox.ids import ID_PATTERN

Said = TypeVar("Said")
Result = TypeVar("Result")


class _Call(NamedTuple):
    pk: str
    said: Any
    names: Collection[str]  # of the agents or channels that its caller may touch
    size: int


class HolderCalls(Generic[Said, Result]):
    """`owners` gives each claim's id, the name of its agent or channel, and the size of what `change` will read."""

    def __init__(
        self, noun: str, owners: Query, change: Callable[[list[tuple[str, Said]]], list[Result | Skipped]]
    ) -> None:
        self._refusal, self._owners, self._change = f"this token has no {noun} with that id", owners, change
        self._group: GroupCommit[_Call, Result | NotFound] = GroupCommit(self._commit, size=lambda call: call.size)

    async def __call__(self, pk: str, said: Said, names: Collection[str], size: int = 0) -> Result:
        result = await self._group(_Call(self._checked(pk), said, names, size), pk)
        if isinstance(result, NotFound):
            raise result
        return result

    async def require(self, pk: str, names: Collection[str]) -> None:
        if not any(name in names for _, name, _ in await in_thread(self._owners, ids=[self._checked(pk)])):
            raise NotFound(self._refusal)

    def _checked(self, pk: str) -> str:
        if not re.fullmatch(ID_PATTERN, pk):
            raise NotFound(self._refusal)
        return pk

    def _commit(self, calls: list[_Call]) -> list[Result | NotFound | Skipped]:
        found = {pk: (name, size) for pk, name, size in self._owners(ids=[call.pk for call in calls])}
        allowed = [place for place, call in enumerate(calls) if call.pk in found and found[call.pk][0] in call.names]
        fitting = within_size(allowed, lambda place: found[calls[place].pk][1])
        results: dict[int, Result | Skipped] = dict.fromkeys(allowed, SKIPPED)
        if fitting:
            results |= zip(fitting, self._change([(calls[at].pk, calls[at].said) for at in fitting]), strict=True)
        return [results[place] if place in results else NotFound(self._refusal) for place in range(len(calls))]
