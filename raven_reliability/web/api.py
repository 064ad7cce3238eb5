"""The root of /api/v1, and how its errors read. None of them echoes a value."""

from typing import Any

from django.conf import settings
from django.http import HttpRequest, HttpResponse
from ninja import NinjaAPI, Swagger
from ninja.errors import AuthenticationError, HttpError, ValidationError
from pydantic import BaseModel, Field

import outbox.api.files
import outbox.api.routes
import turns.api.lease_routes
import turns.api.stop_routes
import turns.api.turn_routes
from outbox.api.access import caller
from outbox.base.errors import Refused
from outbox.db.outages import OUTAGE
from raven_reliability.web import api_docs, batches
from raven_reliability.web.auth import ClientToken
from raven_reliability.web.middleware import needs_token, refusal, unavailable

PREFIX = "/api/v1"


class DocumentedApi(NinjaAPI):
    def get_openapi_schema(self, **options: Any) -> Any:
        document = super().get_openapi_schema(**options)
        api_docs.complete(document, prefix=PREFIX)
        return document


api = DocumentedApi(
    title="raven-reliability", version="1", auth=ClientToken(), docs=Swagger(settings={"validatorUrl": None})
)
api.add_router("", turns.api.turn_routes.router)
api.add_router("", turns.api.lease_routes.router)
api.add_router("", turns.api.stop_routes.router)
api.add_router("", outbox.api.routes.router)
api.add_router("", outbox.api.files.router)


class ChannelGrant(BaseModel):
    kind: str = Field(description="As in the configuration, such as `pull` or `webhook`.")
    agent: str = Field(description="The agent that answers it.")
    max_length: int | None = Field(description="The most characters in one message, if there is a limit.")


class AgentGrant(BaseModel):
    kind: str = Field(description="As in the configuration. Only the turns of a `pull` agent can be claimed.")
    replay_safe: bool = Field(description="A run that was cut short is run again without asking its sender.")


class Grants(BaseModel):
    channels: dict[str, ChannelGrant] = Field(description="By name.")
    agents: dict[str, AgentGrant] = Field(description="By name.")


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
    api.add_exception_handler(outage, unavailable)  # type: ignore[arg-type]


def _describe(problem: dict[str, Any]) -> str:
    source, *steps = problem["loc"]
    path = [str(step)[:40] for step in steps[source == "body" :]]  # a body's path begins with the view's argument
    return f"{'.'.join(path) or 'body'}: {problem['msg'].removeprefix('Value error, ')}"
