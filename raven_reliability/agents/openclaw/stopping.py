"""Stop what the gateway is doing for one turn, and for no other."""

from typing import Any

from raven_reliability.agents.openclaw import transcript
from raven_reliability.agents.openclaw.gateway import Gateway
from turns.runners.wire import Wire

ADMISSION_MS = 30_000  # how long a message that was sent may still be on its way in


async def stop(gateway: Gateway, handle: dict[str, Any]) -> bool:
    """True once nothing of the turn is left. Runs are named one by one, since the next turn may begin meanwhile."""
    runs, whole_session = await _left(gateway, handle)
    for run_id in runs:
        await gateway.call("sessions.abort", {"key": handle["session"], "runId": run_id}, Wire)
    if whole_session and not runs:  # a turn that waits for its subagents has no run to name
        await gateway.call("sessions.abort", {"key": handle["session"]}, Wire)
    return not any(await _left(gateway, handle)) and not await _on_its_way(gateway, handle)


async def _left(gateway: Gateway, handle: dict[str, Any]) -> tuple[list[str], bool]:
    """The turn's runs, and whether all that the session has yet to finish is this turn's."""
    seen = await transcript.trace(gateway, handle["session"], handle["key"])
    runs = seen.state.runs
    own = [run_id for run_id in runs if run_id.startswith(handle["key"])]
    if seen.found and seen.last and not any(one.startswith(transcript.OURS) for one in runs if one not in own):
        return runs, seen.state.unfinished  # under whatever id the gateway has resumed it
    return own, False


async def _on_its_way(gateway: Gateway, handle: dict[str, Any]) -> bool:
    hello = gateway.hello
    just_sent = "sent" in handle and handle["boot"] == hello.boot and hello.uptime_ms < handle["sent"] + ADMISSION_MS
    return just_sent and not await transcript.has_ended(gateway, handle["key"])
