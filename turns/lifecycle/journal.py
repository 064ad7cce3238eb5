"""A turn's journal from one try to the next. `turns/runs/steps.py` writes it. The caller holds the lock."""

from collections import Counter

from django.conf import settings
from django.db.models import Max

from outbox.db.batch import Batch
from turns.lifecycle import merging
from turns.lifecycle.locking import merged_turns, transport_of
from turns.models import Journal, Step, Turn

MOST_NAMED = 12
LABEL_LENGTH = 64


def journal_of(batch: Batch, turn: Turn) -> Journal | None:
    return batch.get(Journal, turn.id) if turn.has_journal else None


def rewind(batch: Batch, turn: Turn, journal: Journal, *, replays: bool) -> None:
    """A try begins. A replay has to pass what has ended since the last answer, and take what was taken."""
    turn.open_steps = journal.reached = journal.running = journal.behind = 0
    journal.passed_at, journal.owed = batch.now, []
    if replays:
        if turn.answers and turn.runs > 1:
            _forget_other_answer(turn, journal)
        journal.behind = Step.objects.filter(turn=turn.id, part=turn.answers, ended_at__isnull=False).count()
        turn.empty_takes = ""
        journal.owed = [one.id for one in merged_turns(batch, turn) if one.take_key]


def _forget_other_answer(turn: Turn, journal: Journal) -> None:
    """A retry asks again, and its sender may have changed their mind. Nothing must then follow from the old answer."""
    later = Step.objects.filter(turn=turn.id, part__gte=turn.answers)
    if later.filter(part=turn.answers).exclude(answers_digest=turn.answers_digest).exists():
        later.filter(safe=True).delete()
        later.update(answers_digest=turn.answers_digest)
        journal.trusted &= not later.filter(ended_at__isnull=False).exists()


def distrust(batch: Batch, turn: Turn) -> None:
    if journal := journal_of(batch, turn):
        journal.trusted = False


def before_retry(batch: Batch, turn: Turn) -> None:
    """The retry replays the journal from its first part, or begins an empty one."""
    if not (journal := journal_of(batch, turn)):
        return
    if turn.answers or turn.started:  # a run that had started cannot replay, and needs its corrections at once
        merging.forget_takes(batch, turn)
    batch.flush()
    steps = Step.objects.filter(turn=turn.id)
    if not journal.trusted:
        steps.delete()
        journal.steps, journal.trusted, journal.overlaps = 0, True, False
        merging.forget_takes(batch, turn)
    elif turn.phase == Turn.Phase.FAILED and turn.reason == "agent_error":
        # It may have failed on what it last read or thought, and would fail on the stored result again.
        last_effect = steps.filter(safe=False).aggregate(number=Max("number", default=0))["number"]
        steps.filter(number__gt=last_effect).delete()


def account(batch: Batch, turn: Turn) -> list[str]:
    """The sentences that tell the sender of an interrupted turn what was done."""
    if not (journal := journal_of(batch, turn)):
        return []
    if not journal.trusted:
        return [settings.NOTICES.steps_unknown]
    batch.flush()
    effects = Step.objects.filter(turn=turn.id, safe=False).order_by("number").values_list("name", "key", "ended_at")
    done: Counter[str] = Counter()
    in_doubt: Counter[str] = Counter()
    for name, key, ended_at in effects:
        (done if ended_at else in_doubt)[name or " ".join(key[:LABEL_LENGTH].split())] += 1
    return [
        sentence.replace("{steps}", _listed(batch, turn, names))
        for sentence, names in [(settings.NOTICES.steps_done, done), (settings.NOTICES.steps_in_doubt, in_doubt)]
        if names
    ]


def _listed(batch: Batch, turn: Turn, names: Counter[str]) -> str:
    as_text = transport_of(batch, turn).as_text
    named = [as_text(name) + (f" ({times}x)" if times > 1 else "") for name, times in names.items()]
    return ", ".join([*named[:MOST_NAMED], f"+{len(named) - MOST_NAMED}"] if len(named) > MOST_NAMED else named)
