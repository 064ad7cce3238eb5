"""The limits on a question, which are the same for every kind of agent, and how to ask one in mid-run."""

import asyncio
from contextlib import suppress
from typing import Annotated, Self
from weakref import WeakValueDictionary

from pydantic import BeforeValidator, Field, StringConstraints, model_validator

from outbox.base.content import Attachments, Id, Opaque, Strict, Text, clean
from outbox.base.errors import Fenced
from outbox.base.section import Seconds
from turns.runners.base import Question
from turns.runners.verbs import Line, Taken, Verb

MAX_CHOICES = 20
MAX_CHOICE_LENGTH = 75  # of a label on a Slack button
LOOK_EVERY_SECONDS = 0.25
WITHDRAW_SECONDS = 2  # a question that is left open goes with the next one, or with the ending

_asking: WeakValueDictionary[int, asyncio.Lock] = WeakValueDictionary()  # by the id of a line

Choice = Annotated[
    str, StringConstraints(strip_whitespace=True, min_length=1, max_length=MAX_CHOICE_LENGTH), BeforeValidator(clean)
]


class CheckedQuestion(Strict):
    text: Text = Field(description="The question.")
    attachments: Attachments = Field((), description="Stored files, each by its `id`, or references.")
    handle: Opaque = Field(None, description="The claim that brings the answer has this.")
    choices: tuple[Choice, ...] = Field((), max_length=MAX_CHOICES, description="Buttons, or numbered lines.")
    only_choices: bool = Field(False, description="Other words leave the question open.")
    expires_in: Seconds | None = Field(None, description="Then the run goes on by its handle, in mode `resume`.")

    @model_validator(mode="after")
    def can_be_answered(self) -> Self:
        if not self.text.strip():
            raise ValueError("text must not be blank")
        if any(len(choice.splitlines()) > 1 for choice in self.choices):
            raise ValueError("each of the choices must be one line")
        if len({choice.casefold() for choice in self.choices}) < len(self.choices):
            raise ValueError("choices must differ from each other")
        if self.only_choices and not self.choices:
            raise ValueError("only_choices needs choices")
        return self


class Answered(Taken):
    open: bool
    text: str | None = None


class Ask(Verb[Answered]):
    """Ask, and keep the lease. With the same key, it only says how the question stands."""

    key: Id
    question: CheckedQuestion


class Withdraw(Verb[Taken]):
    key: Id


def checked(question: Question) -> CheckedQuestion:
    return CheckedQuestion(**{name: getattr(question, name) for name in CheckedQuestion.model_fields})


async def ask_and_wait(line: Line, key: str, question: Question) -> str | None:
    """For a runner that must not leave its stream. None if the question expires. Cancelling withdraws it.

    If the worker dies meanwhile, the question stays open, and its answer comes as a claim in mode `answer`.
    """
    ask = Ask(key=key, question=checked(question))
    try:
        # A turn has one question at a time. Two would withdraw each other at every look.
        async with _asking.setdefault(id(line), asyncio.Lock()):
            while (answered := await line(ask)).open:
                await asyncio.sleep(LOOK_EVERY_SECONDS)
    except asyncio.CancelledError:
        with suppress(Fenced, TimeoutError):
            await asyncio.wait_for(line(Withdraw(key=key)), WITHDRAW_SECONDS)
        raise
    return answered.text
