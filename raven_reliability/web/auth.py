"""Bearer tokens. They live in the configuration, never in the database."""

import hmac

from django.conf import settings
from django.http import HttpRequest
from ninja.security import HttpBearer

from raven_reliability.config.schema import Client


class ClientToken(HttpBearer):
    async def authenticate(self, request: HttpRequest, token: str) -> Client | None:
        """Async only because ninja would run a plain function on a thread."""
        return client_with(token)


def client_with(token: str) -> Client | None:
    offered = token.strip().encode(errors="replace")
    clients: dict[str, Client] = settings.CONFIG.clients
    for client in clients.values():
        if offered and any(hmac.compare_digest(offered, secret.reveal().encode()) for secret in client.token):
            return client
    return None
