"""A chat platform with no network: what it shows once a message has landed."""

from typing import ClassVar

from outbox.transport import INDICATORS, Transport


class Editing(Transport):
    """A channel that reacts, edits its placeholders, and sends each line as a message."""

    reacts: ClassVar[bool] = True
    edits: ClassVar[bool] = True

    def plan(self, text, attachments):
        return [{"text": line} for line in text.split("\n")]


class Chat:
    def __init__(self, edits):
        self.edits = edits
        self.indicators = {}  # each one that is showing, and its delivery
        self.endings = set()  # the deliveries whose last message has landed

    def land(self, message):
        if message.final:
            self.endings.add(message.delivery_id)
        if message.type in INDICATORS:
            self.indicators[message.key] = message.delivery_id
        elif message.target:
            self.indicators.pop(message.target.key, None)
        elif not self.edits and (message.final or message.type != "reply"):
            self.indicators = {key: owner for key, owner in self.indicators.items() if owner != message.delivery_id}
