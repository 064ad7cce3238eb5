"""The root of /api/v1, and how its errors read. None of them echoes a value."""

from typing import Any

from django.conf import settings
from django.http import HttpRequest, HttpResponse
from ninja import NinjaAPI, Swagger
from ninja.errors import AuthenticationError, HttpError, ValidationError
from pydantic import BaseModel

import outbox.api.files
import outbox.api.routes
import turns.api.lease_routes
import turns.api.stop_routes
import turns.api.turn_routes
from outbox.api.access import caller
from outbox.base.errors import Refused
from outbox.db.outages import OUTAGE
from raven_reliability.web import batches
from raven_reliability.web.auth import ClientToken
from raven_reliability.web.middleware import needs_token, refusal, unavailable

DESCRIPTION = """\
Errors are `{"code", "detail"}`: 401 for a bad token, 404 for what this token may not touch, 400, 413 or 422 for bad
input, 409 for a conflict or a claim that has ended, and 429 or 503, with Retry-After, for what is safe to repeat.
507 means that the store of files is full. Apart from the claims and uploads,
a repeated POST succeeds and changes nothing.
"""

api = NinjaAPI(
    title="raven-reliability",
    version="1",
    description=DESCRIPTION,
    auth=ClientToken(),
    docs=Swagger(settings={"validatorUrl": None}),
)
api.add_router("", turns.api.turn_routes.router)
api.add_router("", turns.api.lease_routes.router)
api.add_router("", turns.api.stop_routes.router)
api.add_router("", outbox.api.routes.router)
api.add_router("", outbox.api.files.router)


class ChannelGrant(BaseModel):
    kind: str
    agent: str
    max_length: int | None


class AgentGrant(BaseModel):
    kind: str
    replay_safe: bool


class Grants(BaseModel):
    channels: dict[str, ChannelGrant]
    agents: dict[str, AgentGrant]


@api.get("/client", response=Grants, tags=["Client"])
async def describe_client(request: HttpRequest) -> dict[str, Any]:
    """What this token may touch, so that a program can check its set-up before it takes any message."""
    client = caller(request)
    channels = {name: settings.CHANNELS[name] for name in client.channels}
    return {
        "channels": {name: vars(one) | {"max_length": one.length_limit} for name, one in channels.items()},
        "agents": {name: vars(settings.AGENTS[name]) for name in client.agents},
    }


@api.post("/batch", response=batches.Answers, tags=["Batches"])
async def make_many_calls(request: HttpRequest, body: batches.Calls) -> HttpResponse:
    """Make up to 250 calls in one request. Each succeeds or fails by itself."""
    answers = await batches.answer_all(request, body.calls, api.on_exception)
    return api.create_response(request, {"answers": answers}, status=200)


@api.exception_handler(Refused)
def refused(request: HttpRequest, error: Refused) -> HttpResponse:
    return refusal(error.status, error.code, str(error))


@api.exception_handler(AuthenticationError)
def unauthorized(request: HttpRequest, error: AuthenticationError) -> HttpResponse:
    return needs_token("a configured client")


@api.exception_handler(HttpError)
def unreadable(request: HttpRequest, error: HttpError) -> HttpResponse:
    return refusal(error.status_code, "malformed", "body: must be JSON in UTF-8, and not nested without end")


@api.exception_handler(ValidationError)
def invalid(request: HttpRequest, error: ValidationError) -> HttpResponse:
    return refusal(422, "invalid", "; ".join(_describe(problem) for problem in error.errors[:10]))


for outage in OUTAGE:
    api.add_exception_handler(outage, lambda request, error: unavailable(error))  # type: ignore[arg-type]


def _describe(problem: dict[str, Any]) -> str:
    source, *steps = problem["loc"]
    path = [str(step)[:40] for step in steps[source == "body" :]]  # a body's path begins with the view's argument
    return f"{'.'.join(path) or 'body'}: {problem['msg'].removeprefix('Value error, ')}"
