"""How an operator's action is applied to many rows, by the commands and the admin alike.

Rows are first read as targets. Each is later changed only if, under its lock, it is still as it was read.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from itertools import groupby
from typing import Any, NamedTuple

from django.db.models import F, Q, QuerySet
from django.db.models.functions import Coalesce

from outbox.base.errors import Refused, WrongState
from outbox.db.batch import Batch
from outbox.db.isolation import within_size
from outbox.db.outages import Locked
from outbox.db.transitions import serving_many, transition
from outbox.ids import digest

Rows = QuerySet[Any]
# Why each row was skipped, by its key. Blank for one that was changed.
Results = dict[str, str]
Log = Callable[[str], None]

# SQLite accepts no message during a commit, and this many take under a second.
ROWS_PER_COMMIT = 100
# Where a turn or a message stands in its conversation. Times cannot tell: a commit's rows share one, and clocks step.
PLACE = Coalesce("place", "number")
# The filters that name a state.
BY_STATE = {"state", "reason"}


class Target(NamedTuple):
    key: str
    queue: str
    state: str
    version: str
    other_states: Collection[str] = ()  # in which it is still meant


class Action:
    done: str  # "Retried"
    model: type[Any]
    fits: Q  # the rows that it can apply to

    # What is read of each row.
    key, queue = "id", "conversation"
    age: str  # orders the queues
    position: Any  # orders the rows of a queue
    state: Any = F("state")
    version: tuple[Any, ...] = ()  # changes when someone decides about the row, even if its state comes back

    revives = False  # it also fits cancelled rows
    # It takes rows out of their queues, so the head is in the last commit, or the row behind would start meanwhile.
    from_the_back = False
    # States that a row moves between by itself, and that are all one unless the rows were chosen by state.
    alike: Collection[str] = ()

    def change(self, key: str) -> None:
        """Call the transition."""
        raise NotImplementedError

    def change_all(self, keys: list[str]) -> Results:
        """Each row has a transition of its own within the commit, so that only one row's content is in memory."""
        return {key: refusal_of(self.change, key) for key in keys}

    def lock(self, batch: Batch, queues: list[str]) -> None:
        batch.lock(queues, skip_locked=False)

    def before_commit(self, changed: list[str]) -> None:
        """Called for each queue."""

    def spares(self, chosen_by: Collection[str]) -> Q:
        """Someone stopped the cancelled rows on purpose, so they have to be asked for."""
        return Q(state="cancelled") if self.revives and {"id", *BY_STATE}.isdisjoint(chosen_by) else Q(pk__in=[])

    def targets(self, rows: Rows, chosen_by: Collection[str] = ()) -> list[Target]:
        """In the order to act in. `chosen_by` names the filters that gave `rows`."""
        queues = defaultdict(list)
        for position, target in self.read(rows.filter(self.fits & ~self.spares(chosen_by)).order_by(self.age)):
            if target.state in self.alike and BY_STATE.isdisjoint(chosen_by):
                target = target._replace(other_states=self.alike)
            queues[target.queue].append((position or 0, target))
        return [target for queue in queues.values() for _, target in sorted(queue, reverse=self.from_the_back)]

    def read(self, rows: Rows) -> Iterator[tuple[int | None, Target]]:
        columns = (self.position, self.key, self.queue, self.state, *self.version)
        for position, key, queue, state, *version in rows.values_list(*columns):
            yield position, Target(key, str(queue), state, digest(*version))

    def apply(self, targets: list[Target], log: Log = lambda key: None) -> Iterator[Results]:
        """Yields after each commit. `log` is given each changed row's key, and shares its commit."""
        waiting = [list(group) for _, group in groupby(targets, lambda target: target.queue)]
        while queues := within_size(waiting, len, ROWS_PER_COMMIT):
            del waiting[: len(queues)]
            if results := self._apply_together(queues, log):
                yield results
            else:
                for queue in queues:
                    yield from self._apply_alone(queue, log)

    def _apply_together(self, queues: list[list[Target]], log: Log) -> Results | None:
        """Short queues share a commit, unless one of them is locked."""
        if len(queues) > 1:
            with serving_many(), suppress(Locked):
                return _change(self, queues, log)
        return None

    def _apply_alone(self, queue: list[Target], log: Log) -> Iterator[Results]:
        for start in range(0, len(queue), ROWS_PER_COMMIT):
            try:
                yield _change(self, [queue[start : start + ROWS_PER_COMMIT]], log)
            except Locked:  # the rest of its queue must not overtake it
                yield {target.key: "someone else has it locked" for target in queue[start:]}
                return


def refusal_of(change: Callable[..., object], *arguments: object) -> str:
    try:
        change(*arguments)
    except Refused as refusal:
        return str(refusal)
    return ""


@transition
def _change(batch: Batch, action: Action, queues: list[list[Target]], log: Log) -> Results:
    action.lock(batch, [queue[0].queue for queue in queues])
    queues = [queue[::-1] if action.from_the_back else queue for queue in queues]
    targets = {target.key: target for queue in queues for target in queue}
    rows = action.model.objects.filter(**{f"{action.key}__in": list(targets)})
    present = {target.key: target for _, target in action.read(rows)}
    results = {key: refusal_of(_require_unchanged, target, present.get(key)) for key, target in targets.items()}
    with serving_many():  # on `Locked`, only the outer transition can start over
        results |= action.change_all([key for key, refusal in results.items() if not refusal])
    for queue in queues:
        action.before_commit(changed := [target.key for target in queue if not results[target.key]])
        for key in changed:
            log(key)
    return results


def _require_unchanged(seen: Target, present: Target | None) -> None:
    if not present:
        raise WrongState("it has been deleted")
    if present.state not in (seen.state, *seen.other_states):
        raise WrongState(f"it is now {present.state}")
    if present.version != seen.version:
        raise WrongState("it has changed since it was chosen")
