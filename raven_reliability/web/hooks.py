"""/hooks/{channel}: events that a platform pushes to us. Each is acknowledged only after its commit."""

import asyncio

from django.conf import settings
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.views.decorators.csrf import csrf_exempt
from django.views.decorators.http import require_POST

from outbox.base.errors import BacklogFull
from outbox.db.threads import in_thread
from raven_reliability.channels.chat import ChatTransport
from raven_reliability.web.middleware import refusal
from turns.intake.accepting import accept_one
from turns.intake.listener_state import count_skipped

REFUSALS = {
    401: ("unauthorized", "The signature is wrong, or its timestamp is too old."),
    404: ("not_found", "No channel of that name takes events here."),
    503: ("unavailable", "The event cannot be read yet. It is safe to repeat."),
}


@csrf_exempt
@require_POST
async def receive(request: HttpRequest, channel: str) -> HttpResponse:
    transport = settings.CHANNELS.get(channel)
    if not isinstance(transport, ChatTransport):
        return refusal(404, *REFUSALS[404])
    # It may ask the platform something, so not on a thread of the database's.
    hooked = await asyncio.to_thread(transport.receive, channel, request.headers, request.body)
    if hooked.status in REFUSALS:
        return refusal(hooked.status, *REFUSALS[hooked.status])
    for message in hooked.messages:
        # Any other refusal is the same message in other words, such as an edit, and needs no retry.
        if isinstance(admission := await accept_one(message, (channel, message.conversation)), BacklogFull):
            return refusal(admission.status, admission.code, str(admission))
    if hooked.skipped:
        await in_thread(count_skipped, channel, hooked.skipped)
    return JsonResponse(hooked.answer)
