"""Rows are made by the real transitions, so that no test starts from a state that the service cannot reach."""

import factory

from outbox.base.errors import Refused
from turns.intake.accepting import accept
from turns.intake.incoming import Incoming


class IncomingFactory(factory.Factory):
    class Meta:
        model = Incoming

    channel = "shop"
    conversation = "c1"
    message_id = factory.Sequence(lambda number: f"m{number}")
    text = factory.LazyAttribute(lambda message: f"text of {message.message_id}")
    sender = "sender-1"


class TurnFactory(IncomingFactory):
    """An accepted turn, with its delivery."""

    @classmethod
    def _create(cls, model_class, **fields):
        (verdict,) = accept([model_class(**fields)])
        if isinstance(verdict, Refused):
            raise verdict
        return verdict.turn
