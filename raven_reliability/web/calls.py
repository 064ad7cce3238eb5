"""The calls that every turn makes, taken straight to their views. ninja's dispatch would cost more than their work."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, get_type_hints

from django.http import HttpRequest
from ninja import Status
from pydantic import BaseModel

from outbox.api import routes
from turns.api import lease_routes, turn_routes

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


@dataclass(slots=True)
class DirectCall:
    view: Callable[..., Awaitable[Any]]
    arguments: dict[str, Any]

    async def make(self, request: HttpRequest) -> tuple[int, dict[str, Any]]:
        result = await self.view(request, **self.arguments)
        status, body = (result.status_code, result.value) if isinstance(result, Status) else (200, result)
        return status, body.model_dump()


def direct_call(path: str, read_body: Callable[[], Any]) -> DirectCall | None:
    """None if the path is not one of these. Raises pydantic's error if the body is wrong."""
    arguments = dict[str, Any]()
    if len(parts := path.split("/")) == 4 and parts[2]:
        path, arguments["id"] = "/".join([*parts[:2], "{id}", parts[3]]), parts[2]
    if path not in VIEWS:
        return None
    if model := BODIES[path]:
        arguments["body"] = model.model_validate(read_body())
    return DirectCall(VIEWS[path], arguments)
