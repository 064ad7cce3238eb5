"""`doctor`'s check of Raven's gateways. A missing one accepts nothing, so no backlog would show it."""

from django.conf import settings

from outbox.base.section import Finding
from raven_reliability.bridge import locks
from raven_reliability.bridge.internals.adapters import TRAITS
from raven_reliability.bridge.names import channel_name
from turns.models import Turn

START = "run `raven-reliability-gateway` in place of `raven gateway`"


def findings() -> list[tuple[str, Finding]]:
    return [(f"agents.{agent}", _of_the_gateway(agent)) for agent in settings.AGENTS if _is_raven(agent)]


def _is_raven(agent: str) -> bool:
    """One client both runs it, and serves a channel that is named as the gateway names them."""
    names = {channel_name(agent, adapter) for adapter in TRAITS}
    clients = [client for client in settings.CONFIG.clients.values() if agent in client.agents]
    return any(settings.CHANNELS[name].pulled for client in clients for name in names.intersection(client.channels))


def _of_the_gateway(agent: str) -> Finding:
    path = locks.gateway_file(agent)
    if locks.is_held(path):
        return Finding(True, "Raven's gateway is running")
    if path.exists():
        return Finding(False, f"Raven's gateway is not running; {START}, or delete {path} if it has moved away")
    if Turn.objects.filter(agent=agent).exists():
        return Finding(True, "its gateway has only run elsewhere, and cannot be checked from here")
    return Finding(False, f"no gateway has run here, and none has passed a message on; {START}")
