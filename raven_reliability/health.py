"""Probes for a load balancer or an orchestrator. They need no token."""

from django.http import HttpRequest, HttpResponse, JsonResponse

from outbox import clock
from raven_reliability.middleware import refusal
from turns.heartbeats import Role, is_alive


def alive(request: HttpRequest) -> HttpResponse:
    return JsonResponse({"status": "alive"})


def ready(request: HttpRequest) -> HttpResponse:
    if not is_alive(Role.WORKER, clock.now()):
        return refusal(503, "no_worker", "No worker is running. Messages are accepted, and wait.")
    return JsonResponse({"status": "ready"})
