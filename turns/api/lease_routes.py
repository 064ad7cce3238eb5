"""The API of leases, for pull agents."""

from typing import Any

from django.conf import settings
from django.http import HttpRequest
from ninja import Router
from pydantic import BaseModel, Field, field_validator

from outbox.api.access import caller, find_conversation
from outbox.api.longpoll import WaitingRoom
from outbox.api.routes import Poll
from outbox.base.content import Attachments, Code, Id, Opaque, Strict, Text, stored
from outbox.base.errors import Fenced, NotFound
from outbox.db import clock
from outbox.db.lock_waits import once_not_skipped
from turns import queries
from turns.models import PULL_WORKER, Lease
from turns.recovery.heartbeats import pull_agents
from turns.runners.base import Failure, Mode, Question, Reply, Result, Run
from turns.runners.verbs import Answer, Emit, Emitted, LeaseStatus, Renew, Start, Taken, Verb
from turns.runs import claims
from turns.runs.results import finish
from turns.runs.verbs import perform

router = Router(tags=["Leases"])
waiting_room = WaitingRoom(lambda: [agent for agent in pull_agents() if claims.claimable(agent, 1, clock.now())])


class LeasePoll(Poll):
    agent: Id


class ClaimedLease(BaseModel):
    id: str
    turn_id: str
    run: int
    mode: Mode
    text: str = Field(description="In mode `answer`, the person's answer.")
    attachments: list[dict[str, str]]
    original_text: str
    question: str
    handle: Any
    channel: str
    conversation: str
    session: str = Field(description="A stable key for the conversation, safe in a header or a file name.")
    sender: str
    origin: str
    context: dict[str, Any]
    expires_in: float = Field(description="Seconds until the lease lapses, unless it is renewed.")
    deadline_in: float = Field(description="Seconds left of the agent's `deadline_seconds`.")


class ClaimedLeases(BaseModel):
    items: list[ClaimedLease]


class Asked(Strict):
    key: Id
    text: Text
    attachments: Attachments = ()
    handle: Opaque = Field(None, description="The claim that brings the answer has this.")

    @field_validator("text")
    @classmethod
    def asks_something(cls, text: str) -> str:
        if not text.strip():
            raise ValueError("must not be blank")
        return text


class Completion(Strict):
    text: Text | None = None
    attachments: Attachments = ()


class Failed(Strict):
    code: Code = "agent_error"


@router.post("/leases", response=ClaimedLeases)
async def claim_turns(request: HttpRequest, body: LeasePoll) -> dict[str, Any]:
    """Claim turns for a pull agent."""
    if body.agent not in _agents(request):
        raise NotFound("agent: this token has no pull agent of that name")

    def claim() -> list[Run]:
        return claims.claim(body.agent, PULL_WORKER, body.limit, clock.now())

    runs = await waiting_room.poll(request, body.agent, claim, body.wait)
    times = {"expires_in": settings.LEASE_SECONDS}
    return {"items": [vars(run) | times | {"id": run.lease_id, "deadline_in": run.seconds_left} for run in runs]}


@router.post("/leases/{id}/start", response=LeaseStatus)
async def start(request: HttpRequest, id: str, body: Start = Start()) -> LeaseStatus:  # noqa: B008 - it is frozen
    """Say that effects may begin. None may, before this is answered with 200."""
    return await _perform(request, id, body)


@router.post("/leases/{id}/heartbeat", response=LeaseStatus)
async def heartbeat(request: HttpRequest, id: str, body: Renew = Renew()) -> LeaseStatus:  # noqa: B008
    """Renew the lease. Stop working on `cancelled`, or on 409."""
    return await _perform(request, id, body)


@router.post("/leases/{id}/emit", response=Emitted)
async def say_early(request: HttpRequest, id: str, body: Emit) -> Emitted:
    """Say something before the ending, once for each key in a run."""
    return await _perform(request, id, body)


@router.post("/leases/{id}/ask", response=Taken)
async def ask(request: HttpRequest, id: str, body: Asked) -> Taken:
    """Ask the sender, and give up the lease. The answer comes as a new claim, with mode `answer`."""
    return await _finish(request, id, Question(body.text, stored(body.attachments), body.handle))


@router.post("/leases/{id}/complete", response=Taken)
async def complete(request: HttpRequest, id: str, body: Completion = Completion()) -> Taken:  # noqa: B008
    """End the turn, with a reply or in silence."""
    return await _finish(request, id, Reply(body.text or "", stored(body.attachments)))


@router.post("/leases/{id}/fail", response=Taken)
async def fail(request: HttpRequest, id: str, body: Failed = Failed()) -> Taken:  # noqa: B008
    """End the turn as failed. Its sender is told the code."""
    return await _finish(request, id, Failure(body.code))


def _agents(request: HttpRequest) -> list[str]:
    return [agent for agent in pull_agents() if agent in caller(request).agents]


async def _conversation_id(request: HttpRequest, lease_id: str) -> str:
    return await find_conversation(Lease, queries.CONVERSATION_OF_LEASE, lease_id, _agents(request))


async def _perform(request: HttpRequest, pk: str, verb: Verb[Answer]) -> Answer:
    answer: Any = await once_not_skipped(await _conversation_id(request, pk), perform, (pk, verb))
    if isinstance(answer, Fenced):
        raise answer
    return answer  # type: ignore[no-any-return]


async def _finish(request: HttpRequest, pk: str, result: Result) -> Taken:
    if not await once_not_skipped(await _conversation_id(request, pk), finish, (pk, result)):
        raise Fenced("this lease has already ended another way")
    return Taken(id=pk)
