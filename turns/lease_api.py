"""The API of leases, for pull agents."""

from typing import Any

from django.conf import settings
from django.http import HttpRequest, HttpResponse
from ninja import Router
from pydantic import BaseModel, Field, field_validator

from outbox import clock
from outbox.access import caller, find
from outbox.api import Poll
from outbox.content import Attachments, Code, Id, Opaque, Strict, Text, stored
from outbox.errors import Fenced, NotFound
from outbox.longpoll import WaitingRoom
from turns import leases
from turns.heartbeats import pull_agents
from turns.models import Lease
from turns.results import finish
from turns.runners.base import Failure, Mode, Question, Reply, Result, Run
from turns.runners.verbs import Emit, Emitted, LeaseStatus, Renew, Start, Taken
from turns.verbs import perform_one

router = Router(tags=["Leases"])
waiting_room = WaitingRoom(lambda: [agent for agent in pull_agents() if leases.claimable(agent, 1, clock.now())])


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
    deadline_in: float = Field(description="Seconds left of the run's allowance.")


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
def claim_turns(request: HttpRequest, response: HttpResponse, body: LeasePoll) -> dict[str, Any]:
    """Claim turns for a pull agent."""
    if body.agent not in _agents(request):
        raise NotFound("agent: this token has no pull agent of that name")

    def claim() -> list[Run]:
        return leases.claim(body.agent, "pull worker", body.limit, clock.now())

    runs = waiting_room.poll(body.agent, claim, body.wait, response)
    times = {"expires_in": settings.LEASE_SECONDS}
    return {"items": [vars(run) | times | {"id": run.lease_id, "deadline_in": run.seconds_left} for run in runs]}


@router.post("/leases/{id}/start", response=LeaseStatus)
def start(request: HttpRequest, id: str, body: Start = Start()) -> LeaseStatus:  # noqa: B008 - it is frozen
    """Say that effects may begin. None may, before this is answered with 200."""
    return perform_one(_lease(request, id), body)


@router.post("/leases/{id}/heartbeat", response=LeaseStatus)
def heartbeat(request: HttpRequest, id: str, body: Renew = Renew()) -> LeaseStatus:  # noqa: B008
    """Renew the lease. Stop working on `cancelled`, or on 409."""
    return perform_one(_lease(request, id), body)


@router.post("/leases/{id}/emit", response=Emitted)
def say_early(request: HttpRequest, id: str, body: Emit) -> Emitted:
    """Say something before the ending, once for each key in a run."""
    return perform_one(_lease(request, id), body)


@router.post("/leases/{id}/ask", response=Taken)
def ask(request: HttpRequest, id: str, body: Asked) -> Taken:
    """Ask the sender, and give up the lease. The answer comes as a new claim, with mode `answer`."""
    return _finish(request, id, Question(body.text, stored(body.attachments), body.handle))


@router.post("/leases/{id}/complete", response=Taken)
def complete(request: HttpRequest, id: str, body: Completion = Completion()) -> Taken:  # noqa: B008
    """End the turn, with a reply or in silence."""
    return _finish(request, id, Reply(body.text or "", stored(body.attachments)))


@router.post("/leases/{id}/fail", response=Taken)
def fail(request: HttpRequest, id: str, body: Failed = Failed()) -> Taken:  # noqa: B008
    """End the turn as failed. Its sender is told the code."""
    return _finish(request, id, Failure(body.code))


def _agents(request: HttpRequest) -> list[str]:
    return [agent for agent in pull_agents() if agent in caller(request).agents]


def _lease(request: HttpRequest, pk: str) -> str:
    return find(Lease.objects.filter(agent__in=_agents(request)).values_list("id", flat=True), pk)


def _finish(request: HttpRequest, pk: str, result: Result) -> Taken:
    if finish([(_lease(request, pk), result)]) != [True]:
        raise Fenced("this lease has already ended another way")
    return Taken(id=pk)
