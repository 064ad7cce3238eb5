"""Many calls in one request. Each goes to the view that would answer it alone, and they share its commits."""

import asyncio
import json
import logging
from collections.abc import Awaitable, Callable
from typing import Any, get_type_hints

import pydantic
from django.http import HttpRequest, HttpResponse
from ninja import Status
from ninja.errors import ValidationError
from pydantic import BaseModel, Field

from outbox.api import routes
from outbox.base.content import Strict
from outbox.base.errors import NotFound
from outbox.db.isolation import BATCH_SIZE
from outbox.db.lock_waits import patience
from raven_reliability.web.middleware import fault
from turns.api import lease_routes, turn_routes

log = logging.getLogger("raven_reliability.web")

PATIENCE_SECONDS = 0.1  # for a locked conversation, since the answers to the other calls wait meanwhile

# None of these has a large answer.
VIEWS: dict[str, Callable[..., Awaitable[Any]]] = {
    "/turns": turn_routes.accept_message,
    "/leases/{id}/start": lease_routes.start,
    "/leases/{id}/heartbeat": lease_routes.heartbeat,
    "/leases/{id}/emit": lease_routes.say_early,
    "/leases/{id}/end-step": lease_routes.end_step,
    "/leases/{id}/complete": lease_routes.complete,
    "/leases/{id}/fail": lease_routes.fail,
    "/attempts/{id}/start": routes.start_sending,
    "/attempts/{id}/result": routes.report_result,
}
BODIES: dict[str, type[BaseModel] | None] = {path: get_type_hints(view).get("body") for path, view in VIEWS.items()}

AnswerError = Callable[[HttpRequest, Exception], HttpResponse]


class Call(Strict):
    path: str = Field(description=f"One of {', '.join(f'`{path}`' for path in VIEWS)}.")
    body: dict[str, Any] = Field({}, description="What would be posted there.")


class Calls(Strict):
    calls: list[Call] = Field(max_length=BATCH_SIZE, description="They are made at the same time, in no set order.")


class Answer(BaseModel):
    status: int = Field(description="The HTTP status that the call would have had by itself.")
    body: dict[str, Any] = Field(description="Its answer, or its error.")


class Answers(BaseModel):
    answers: list[Answer] = Field(description="One for each call, in their order.")


async def answer_all(request: HttpRequest, calls: list[Call], answer_error: AnswerError) -> list[dict[str, Any]]:
    async def answer(call: Call) -> dict[str, Any]:
        patience.set(PATIENCE_SECONDS)
        try:
            result = await _make(request, call)
        except Exception as error:
            return _failure(request, error, answer_error)
        status, body = (result.status_code, result.value) if isinstance(result, Status) else (200, result)
        return {"status": status, "body": body.model_dump()}

    return await asyncio.gather(*map(answer, calls))


async def _make(request: HttpRequest, call: Call) -> Any:
    path, arguments = call.path, dict[str, Any]()
    if len(parts := path.split("/")) == 4:
        path, arguments["id"] = "/".join([*parts[:2], "{id}", parts[3]]), parts[2]
    if path not in VIEWS:
        raise NotFound("path: a batch cannot carry this call")
    if model := BODIES[path]:
        try:
            arguments["body"] = model.model_validate(call.body)
        except pydantic.ValidationError as error:
            problems = [{"loc": ["body", "body", *one["loc"]], "msg": one["msg"]} for one in error.errors()]
            raise ValidationError(problems) from None
    return await VIEWS[path](request, **arguments)


def _failure(request: HttpRequest, error: Exception, answer_error: AnswerError) -> dict[str, Any]:
    try:
        response = answer_error(request, error)
    except Exception:  # a fault of ours in one call must not cost the others their answers
        log.exception("batch.call_failed")
        response = fault()
    return {"status": response.status_code, "body": json.loads(response.content)}
