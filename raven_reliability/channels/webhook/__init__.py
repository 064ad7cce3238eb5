"""Replies as signed POSTs, in the Standard Webhooks format."""

import asyncio
import base64
import json
import os
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Annotated, ClassVar

from aiohttp import ClientError, ClientRequest, ClientResponse, ClientSession
from django.conf import settings
from standardwebhooks import Webhook as Signer
from yarl import URL

from outbox.base.causes import Causes
from outbox.base.content import MAX_REQUEST_BYTES
from outbox.base.http import read_json, retry_after
from outbox.base.secret import Secret
from outbox.base.section import Ask, Finding, HttpUrl
from outbox.sending.payload import payload_data, payload_type
from outbox.transport import Outcome, Outgoing, Transport
from raven_reliability.channels.webhook.causes import CAUSES

SENT = Outcome(outcome="sent")


class Webhook(Transport):
    """Your program, which posts messages and gets signed replies."""

    url: Annotated[HttpUrl, Ask("The address that replies are posted to")]
    secret: Annotated[Secret, Ask(make=lambda: f"whsec_{base64.b64encode(os.urandom(32)).decode()}")]

    causes: ClassVar[Causes] = CAUSES + Transport.causes

    def problems(self) -> Iterator[tuple[str, str]]:
        yield from super().problems()
        # The signing library silently skips what is not base64, and would sign with another key.
        encoded = self.secret.reveal().removeprefix("whsec_")
        try:
            usable = bool(base64.b64decode(encoded + "=" * (-len(encoded) % 4), validate=True))
        except ValueError:
            usable = False
        if not usable and not self.secret.problem():
            yield "secret", "must be whsec_ and then base64; make one with: echo whsec_$(openssl rand -base64 32)"

    async def examine(self, http: ClientSession) -> list[Finding]:
        """Connect as a send would, and send nothing."""
        assert http.connector
        request = ClientRequest("POST", URL(self.url), loop=asyncio.get_running_loop())
        (await http.connector.connect(request, [], http.timeout)).close()
        who = "the proxy" if request.proxy and not request.is_ssl() else "the receiver"
        return [Finding(True, f"{who} takes connections; only a real reply can test the path and the secret")]

    async def send(self, message: Outgoing, http: ClientSession) -> Outcome:
        event = {
            "type": payload_type(message),
            "timestamp": message.created_at.isoformat(),
            "data": payload_data(message),
        }
        body, now = json.dumps(event, ensure_ascii=False), datetime.now(UTC)
        headers = {
            "content-type": "application/json",
            "webhook-id": message.revision_key,
            "webhook-timestamp": str(int(now.timestamp())),
            "webhook-signature": Signer(self.secret.reveal()).sign(message.revision_key, now, body),
        }
        async with http.post(self.url, data=body.encode(), headers=headers, allow_redirects=False) as response:
            return await _accepted(response) if 200 <= response.status < 300 else _refused(response)


async def _accepted(response: ClientResponse) -> Outcome:
    """The status settles it. A body that we cannot use changes nothing."""
    if response.content.at_eof():
        return SENT
    try:
        # Well inside the send's own limit, which would turn a body that stalls into an unknown outcome.
        async with asyncio.timeout(settings.SEND_TIMEOUT_SECONDS / 3):
            answer = await read_json(response, MAX_REQUEST_BYTES)
        if isinstance(answer, dict):
            return Outcome(outcome="sent", context=answer.get("context"), receipt=answer.get("receipt"))
    except (ValueError, ClientError, TimeoutError):
        pass
    return SENT


def _refused(response: ClientResponse) -> Outcome:
    status, details = response.status, {"code": f"http_{response.status}", "retry_after": retry_after(response)}
    if status >= 500:
        return Outcome(outcome="unknown", **details)
    if status in (408, 409, 425, 429):
        return Outcome(outcome="retry", **details)
    # A redirect, a refused signature or a missing route is a fault of set-up, which mending will cure for all.
    if status < 400 or status in (401, 403, 404, 405, 407):
        return Outcome(outcome="blocked", **details)
    return Outcome(outcome="rejected", **details)
