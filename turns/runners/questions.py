"""The limits on a question, which are the same for every kind of agent."""

from typing import Annotated, Self

from pydantic import BeforeValidator, Field, StringConstraints, model_validator

from outbox.base.content import Attachments, Opaque, Strict, Text, clean
from outbox.base.section import Seconds

MAX_CHOICES = 20
MAX_CHOICE_LENGTH = 75  # of a label on a Slack button

Choice = Annotated[
    str, StringConstraints(strip_whitespace=True, min_length=1, max_length=MAX_CHOICE_LENGTH), BeforeValidator(clean)
]


class CheckedQuestion(Strict):
    text: Text
    attachments: Attachments = ()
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
