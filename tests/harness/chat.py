"""A chat platform with no network, for tests of the core. The test plays the worker, with `steps`."""

from typing import ClassVar

from outbox.base.errors import Refused
from outbox.ids import new_id
from raven_reliability.channels.chat import ChatTransport
from tests.harness import steps
from turns.intake.accepting import accept
from turns.intake.incoming import Heard


class Platform(ChatTransport):
    edits: ClassVar[bool] = True
    has_buttons: ClassVar[bool] = True
    chunk_limit: ClassVar[int] = 2000

    def can_fetch(self, url):
        return url.startswith("platform:")


class Chat:
    """What people write, and what they see of the bot's."""

    def __init__(self, settings, clock):
        self.settings, self.clock = settings, clock
        self.posts, self.buttons, self.reactions = {}, {}, set()
        self.configure()

    def configure(self, **keys):
        keys = {"allow_from": ["*"], "placeholder_after_seconds": 2} | keys
        self.settings.CHANNELS = {"shop": Platform(kind="platform", agent="assistant", **keys)}

    def heard(self, text="", **fields):
        usual = {"channel": "shop", "conversation": "c1", "message_id": new_id(), "sender": "ada"}
        return Heard(text=text, **usual | fields)

    def write(self, text="", **fields):
        """Returns its turn, if it became one."""
        (admission,) = accept([self.heard(text, **fields)])
        if isinstance(admission, Refused):
            raise admission
        return admission and admission.turn

    def claim(self):
        """Once the senders have gone quiet."""
        self.clock.advance(1)
        return steps.claim()

    def shown(self, conversation="c1"):
        """Send all that is due, and return the bot's messages as they then stand."""
        while messages := steps.sends():
            for message in messages:
                self.land(message)
                steps.report(message, receipt=message.target.receipt if message.target else message.key)
        return [text for where, text in self.posts.values() if where == conversation]

    def land(self, message):
        key = message.target.receipt if message.target else message.key
        if message.type == "reaction":
            self.reactions.add(key)
        elif message.type == "cleanup" and message.target.type == "question":
            self.buttons.pop(key, None)
        elif message.type in ("cleanup", "clear"):
            self.reactions.discard(key)
            self.posts.pop(key, None)
        else:
            self.posts[key] = message.conversation, message.file["name"] if message.file else message.part["text"]
            if message.choices:
                self.buttons[key] = message.key

    def answer(self, command, **fields):
        """What the bot says to a command."""
        self.shown()
        before = dict(self.posts)
        self.write(command, **fields)
        self.shown()
        return "\n".join(text for key, (where, text) in self.posts.items() if before.get(key) != (where, text))
