"""Health checks for a load balancer or an orchestrator. They need no token."""

from django.http import HttpRequest, HttpResponse, JsonResponse

from outbox.db import clock
from outbox.db.threads import in_thread
from raven_reliability.web.middleware import refusal
from turns.recovery.heartbeats import Role, is_alive


async def alive(request: HttpRequest) -> HttpResponse:
    return JsonResponse({"status": "alive"})


async def ready(request: HttpRequest) -> HttpResponse:
    if not await in_thread(lambda: is_alive(Role.WORKER, clock.now())):
        return refusal(503, "no_worker", "No worker is running. Messages are accepted, and wait.")
    return JsonResponse({"status": "ready"})
