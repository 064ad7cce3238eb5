"""Tell pull workers of turns that ended while nobody held their lease, such as one whose question was stopped."""

from typing import Any

from django.http import HttpRequest
from ninja import Router
from pydantic import BaseModel, Field

from outbox.api.longpoll import WaitingRoom
from outbox.base.content import clean
from outbox.db import clock
from outbox.db.threads import in_thread
from turns.api.lease_routes import LeasePoll, own_agents, require_agent
from turns.lifecycle import remote_cancels
from turns.models import RemoteCancel, Turn
from turns.runners.verbs import Taken

router = Router(tags=["Leases"])
waiting_room = WaitingRoom(
    lambda agents, now: set(remote_cancels.due(now).filter(agent__in=agents).values_list("agent", flat=True)),
    is_urgent=False,
)


class Stop(BaseModel):
    id: str = Field(description="The stop.")
    turn_id: str = Field(description="The turn that has ended.")
    session: str = Field(description="The `session` of its claims.")
    handle: Any = Field(description="The last that the run had kept, if any.")


class Stops(BaseModel):
    items: list[Stop] = Field(description="Empty if there was none within `wait`.")


@router.post("/stops", response=Stops)
async def claim_stops(request: HttpRequest, body: LeasePoll) -> Stops:
    """Learn which runs to stop. Each comes again after 30 seconds, until it is `done`."""
    require_agent(request, body.agent)

    def claim() -> list[Stop]:
        now = clock.now()
        cancels = remote_cancels.claim(remote_cancels.due(now).filter(agent=body.agent), now, body.limit)
        turns = Turn.objects.only("conversation", "session_from", "ended_at").in_bulk([one.turn_id for one in cancels])
        return [
            Stop(id=one.id, turn_id=one.turn_id, session=turns[one.turn_id].session, handle=one.handle)
            for one in cancels
            # Without a handle, it could be taken for the stop of a retry.
            if one.turn_id in turns and (one.handle is not None or turns[one.turn_id].ended_at)
        ]

    return Stops(items=await waiting_room.poll(request, body.agent, claim, body.wait))


@router.post("/stops/{id}/done", response=Taken)
async def stop_is_done(request: HttpRequest, id: str) -> Taken:
    """It is harmless to repeat."""
    await in_thread(RemoteCancel.objects.filter(id=clean(id), agent__in=own_agents(request)).delete)
    return Taken(id=clean(id))
