import json

from tests.fakes import agents
from tests.harness.service import TOKEN


def client(*channels):
    return f'[clients.test]\ntoken = "{TOKEN}"\nchannels = {json.dumps(channels)}\n'


def two_agents(receiver):
    """The channel `shop` has an agent with side effects, and `safe` has one that may be replayed."""
    return (
        agents.table("assistant")
        + agents.table("replayable", extra="replay_safe = true")
        + receiver.config("shop")
        + receiver.config("safe", agent="replayable")
        + client("shop", "safe")
    )
