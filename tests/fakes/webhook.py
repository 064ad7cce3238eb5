"""A webhook receiver that checks signatures, and records every call and what a person would see."""

from aiohttp import web
from standardwebhooks import Webhook

from tests.fakes.server import FakeServer

SECRET = "whsec_c2VjcmV0LW9mLXRoZS10ZXN0LXJlY2VpdmVyLTAxMjM="


class Receiver(FakeServer):
    """Set `answer` to `async def (event, request)`, returning a response, or None for a plain 200."""

    def __init__(self):
        super().__init__()
        self.calls = []  # every event, repeats and refusals included, each with its `id`
        self.accepted = {}  # by id, as a receiver that deduplicates would keep them
        self.answer = None

    def config(self, name="shop", agent="assistant", extra=""):
        keys = f'kind = "webhook"\nagent = "{agent}"\nurl = "{self.url}/{name}"\nsecret = "{SECRET}"'
        return f"[channels.{name}]\n{keys}\n{extra}\n"

    def seen(self, *types, conversation=None):
        """The accepted events as (type, text), in order."""
        return [
            (event["type"], event["data"]["text"])
            for event in list(self.accepted.values())
            if event["type"] in (types or [event["type"]]) and conversation in (None, event["data"]["conversation"])
        ]

    def replies(self, conversation=None):
        return [text for _, text in self.seen("reply", conversation=conversation)]

    async def handle(self, request):
        event = Webhook(SECRET).verify(await request.read(), dict(request.headers))
        event["id"] = request.headers["webhook-id"]
        self.calls.append(event)
        response = await self.answer(event, request) if self.answer else None
        if response is None or response.status < 300:
            self.accepted.setdefault(event["id"], event)
        return web.Response() if response is None else response
