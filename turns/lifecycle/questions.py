"""Ask the sender, and go on with the answer or without one. The caller holds the conversation's lock."""

from copy import deepcopy

from django.conf import settings

from outbox.db import clock
from outbox.db.batch import Batch
from outbox.ids import digest
from outbox.messages import queueing
from outbox.messages.drafts import show_working
from outbox.transport import MessageType
from turns.lifecycle import endings, merging
from turns.lifecycle.leases import open_lease_of
from turns.lifecycle.locking import delivery_of
from turns.lifecycle.states import Phase, move
from turns.models import Turn
from turns.runners.messages import Said
from turns.runners.questions import CheckedQuestion


def ask(batch: Batch, turn: Turn, question: CheckedQuestion, key: str | None) -> None:
    """The queue waits for the answer, and the run's clock stops. A question with a key keeps its lease."""
    move(batch, turn, Phase.ASKING)
    if turn.last_look:
        turn.seconds_left, turn.last_look = 0, False
    if question.expires_in and turn.deadline_at:
        turn.deadline_at = min(turn.deadline_at, clock.after(batch.now, question.expires_in))
    turn.question, turn.answer, turn.answer_state = question.text, None, ""
    turn.question_rules = {
        "choices": list(question.choices),
        "only_choices": question.only_choices,
        "goes_on": question.expires_in is not None,
    } | ({"key": key} if key else {})
    delivery = delivery_of(batch, turn)
    turn.question_message_id = queueing.ask(batch, delivery, question.text, question.attachments, question.choices).id


def key_of(turn: Turn) -> str | None:
    return (turn.question_rules or {}).get("key")


def choices_of(turn: Turn) -> list[str]:
    return list((turn.question_rules or {}).get("choices", []))


def read_answer(turn: Turn, text: str, any_words: bool) -> str | None:
    """What the agent is to get: a choice in its own words, or else the text. None if that is no answer."""
    choices, typed = choices_of(turn), text.strip().casefold()
    # A choice's words come before its number, since the choices may be numbers themselves.
    named = {f"{number}{end}": one for number, one in enumerate(choices, 1) for end in ("", ".", ")")}
    named |= {f"{one.casefold()}{end}": one for end in (".", "!", "") for one in choices}
    return named.get(typed, text if any_words and not (choices and turn.question_rules["only_choices"]) else None)


def remind_once(turn: Turn) -> str:
    """What to say to words that are none of its choices."""
    if turn.question_rules.get("reminded"):
        return ""
    turn.question_rules["reminded"] = True
    return str(settings.NOTICES.only_choices)


def take_answer(batch: Batch, turn: Turn, answer: Said) -> None:
    turn.answer, turn.answer_state = deepcopy(answer), Turn.Answer.WAITING
    if not open_lease_of(batch, turn):
        turn.started = False  # nothing that follows from the answer has started yet
    _go_on(batch, turn)


def expire(batch: Batch, turn: Turn) -> None:
    """An agent that stops waiting by itself has to be followed further. Any other turn fails."""
    can_be_followed = turn.handle is not None or open_lease_of(batch, turn)
    if not (turn.question_rules and turn.question_rules["goes_on"] and can_be_followed):
        return endings.fail(batch, turn, "unanswered")
    endings.tell(batch, turn, settings.NOTICES.question_expired, final=False)
    return withdraw(batch, turn)


def withdraw(batch: Batch, turn: Turn) -> None:
    if turn.phase == Phase.ASKING:
        turn.answer_state = Turn.Answer.EXPIRED
        _go_on(batch, turn)


def _go_on(batch: Batch, turn: Turn) -> None:
    """The turn is still first in its queue."""
    if open_lease_of(batch, turn):
        move(batch, turn, Phase.RUNNING)
    else:
        turn.answers += 1
        turn.started &= not turn.policy["declares_steps"]  # even if no answer came
        turn.answers_digest = digest(turn.answers_digest, turn.answer and turn.answer["text"].strip().casefold())
        if not key_of(turn):
            merging.forget_takes(batch, turn)
        move(batch, turn, Phase.QUEUED, due_at=batch.now)
    queueing.reopen(batch, delivery_of(batch, turn), superseded={MessageType.QUESTION})
    if turn.phase == Phase.RUNNING:  # no claim will come to say so
        show_working(batch, {turn.delivery_id})
