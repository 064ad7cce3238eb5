"""All that we know of Raven's internals. Upstream moves them, so `hooks` lists each one and checks it at start."""

from raven_reliability.bridge.internals.gateway import enabled_adapters, run_gateway
from raven_reliability.bridge.internals.hooks import check_hooks

__all__ = ["check_hooks", "enabled_adapters", "run_gateway"]
