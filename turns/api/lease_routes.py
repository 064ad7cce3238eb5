"""The API of leases, for pull agents."""

import asyncio
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

from django.conf import settings
from django.http import HttpRequest
from ninja import Router
from pydantic import BaseModel, Field

from outbox.api.access import caller
from outbox.api.files import require_files
from outbox.api.holders import HolderCalls
from outbox.api.longpoll import WaitingRoom
from outbox.api.routes import Poll
from outbox.base.content import Attached, Attachments, Code, Id, Strict, Text, stored
from outbox.base.errors import Fenced, NotFound, Refused
from outbox.db import clock
from turns import queries
from turns.lifecycle.merging import MOST_MESSAGES
from turns.models import PULL_WORKER
from turns.recovery.heartbeats import pull_agents
from turns.runners.base import Failure, Mode, Question, Reply, Result, Run
from turns.runners.messages import Said
from turns.runners.questions import CheckedQuestion
from turns.runners.verbs import (
    Answer,
    AnyVerb,
    BeginStep,
    Draft,
    Emit,
    Emitted,
    EndStep,
    LeaseStatus,
    Renew,
    Start,
    StepStatus,
    Take,
    Taken,
    Took,
    Verb,
)
from turns.runs import claims
from turns.runs.drafting import Drafts
from turns.runs.results import finish
from turns.runs.steering import with_news
from turns.runs.steps import once_not_early
from turns.runs.verbs import perform

router = Router(tags=["Leases"])
waiting_room = WaitingRoom(lambda agents, now: [agent for agent in agents if claims.claimable(agent, 1, now)])
news = WaitingRoom(lambda lease_ids, _: with_news(lease_ids))
verbs: HolderCalls[AnyVerb, Taken | Refused] = HolderCalls("lease", queries.OWNERS_OF_LEASES, perform)
endings: HolderCalls[Result, bool] = HolderCalls("lease", queries.OWNERS_OF_LEASES, finish)
_drafts: WeakKeyDictionary[asyncio.AbstractEventLoop, Drafts] = WeakKeyDictionary()


class LeasePoll(Poll):
    agent: Id = Field(description="A pull agent that this token may touch.")


class ClaimedLease(BaseModel):
    id: str = Field(description="The lease.")
    turn_id: str = Field(description="The turn. With `run`, it makes an idempotency key for side effects.")
    run: int = Field(description="1 at first, and one more for each retry.")
    mode: Mode = Field(description="`run`: begin. `answer`: go on with the answer. `resume`: follow the `handle`.")
    text: str = Field(description="In mode `answer`, the person's answer.")
    attachments: list[Attached] = Field(description="The files that came with `text`.")
    messages: list[Said] = Field(description="One by one. `text` and `attachments` join them.")
    prompt: str = Field(description="The messages as one text, with who is speaking and what they quote.")
    takes: list[str] = Field(description="In mode `resume`, the keys under which this run has taken messages.")
    steerable: bool = Field(description="Its channel lets it take messages that arrive later.")
    shows_drafts: bool = Field(description="Someone would see a draft.")
    original_text: str = Field(description="The message that began the turn.")
    question: str = Field(description="What was asked, if anything.")
    handle: Any = Field(description="The JSON value that you last stored.")
    channel: str = Field(description="The channel that the message came through.")
    conversation: str = Field(description="As it came with the message.")
    session: str = Field(description="A stable key for the conversation, safe in a header or a file name.")
    sender: str = Field(description="As it came with the message.")
    origin: str = Field(description="As it came with the message.")
    context: dict[str, Any] = Field(description="As it came with the message.")
    expires_in: float = Field(description="Seconds until the lease lapses, unless it is renewed.")
    deadline_in: float = Field(description="Seconds left of the agent's `deadline_seconds`.")


class ClaimedLeases(BaseModel):
    items: list[ClaimedLease] = Field(description="Empty if there was no work within `wait`.")


class Ending(Strict):
    unread: tuple[Id, ...] = Field(
        (), max_length=MOST_MESSAGES, description="Turn ids of messages that were taken but never read. They run next."
    )


class Asked(CheckedQuestion, Ending):
    key: Id = Field(description="Your id for the question.")


class Completion(Ending):
    text: Text | None = Field(None, description="The reply. With neither this nor attachments, nothing is said.")
    attachments: Attachments = Field((), description="Stored files, each by its `id`, or references.")


class Failed(Ending):
    code: Code = Field("agent_error", description="Why, in up to 64 of `A-Z a-z 0-9 _ . : -`. It is logged and shown.")


@router.post("/leases", response=ClaimedLeases)
async def claim_turns(request: HttpRequest, body: LeasePoll) -> dict[str, Any]:
    """Claim turns for a pull agent."""
    require_agent(request, body.agent)

    def claim() -> list[Run]:
        return claims.claim(body.agent, PULL_WORKER, body.limit, clock.now())

    runs = await waiting_room.poll(request, body.agent, claim, body.wait)
    return {"items": [_claimed(run) for run in runs]}


@router.post("/leases/{id}/start", response=LeaseStatus)
async def start(request: HttpRequest, id: str, body: Start = Start()) -> LeaseStatus:  # noqa: B008 - it is frozen
    """Say that effects may begin. None may, before this is answered with 200."""
    return await _perform(request, id, body)


@router.post("/leases/{id}/heartbeat", response=LeaseStatus)
async def heartbeat(request: HttpRequest, id: str, body: Renew = Renew()) -> LeaseStatus:  # noqa: B008
    """Renew the lease. Stop working on `cancelled`, or on 409. A `wait` lasts a third of the lease at most."""
    status = await _perform(request, id, body)
    if status.waiting or status.cancelled or not body.wait:
        return status
    await news.wait(request, id, min(body.wait, status.expires_in / 3))
    return await _perform(request, id, body)


@router.post("/leases/{id}/take", response=Took)
async def take(request: HttpRequest, id: str, body: Take) -> Took:
    """Merge into this run what its sender has written since. The same key gives the same messages."""
    return await _perform(request, id, body)


@router.post("/leases/{id}/draft", response=Taken)
async def draft(request: HttpRequest, id: str, body: Draft = Draft()) -> Taken:  # noqa: B008
    """Show the text so far, or what the run is doing. Call it as often as you like: the latest wins."""
    drafts = _drafts.setdefault(asyncio.get_running_loop(), Drafts(partial(_perform_for, pull_agents())))
    is_first = id not in drafts
    await (_perform(request, id, body) if is_first else verbs.require(id, own_agents(request)))
    drafts.put(id, body, stored=is_first)
    return Taken(id=id)


@router.post("/leases/{id}/emit", response=Emitted)
async def say_early(request: HttpRequest, id: str, body: Emit) -> Emitted:
    """Say something before the ending, once for each key in a run."""
    await require_files(request, body.attachments)
    return await _perform(request, id, body)


@router.post("/leases/{id}/begin-step", response=StepStatus)
async def begin_step(request: HttpRequest, id: str, body: BeginStep) -> StepStatus:
    """Call before an effect, and leave the effect out if it is `done`. 409 if a replay has departed from its steps."""
    return await _perform(request, id, body)


@router.post("/leases/{id}/end-step", response=Taken)
async def end_step(request: HttpRequest, id: str, body: EndStep) -> Taken:
    """Call after the effect. Every later try at this turn gets `result` in its place."""
    return await _perform(request, id, body)


@router.post("/leases/{id}/ask", response=Taken)
async def ask(request: HttpRequest, id: str, body: Asked) -> Taken:
    """Ask the sender, and give up the lease. The answer comes as a new claim, with mode `answer`."""
    await require_files(request, body.attachments)
    question: dict[str, Any] = body.model_dump(exclude={"key"}) | {"attachments": stored(body.attachments)}
    return await _finish(request, id, Question(**question))


@router.post("/leases/{id}/complete", response=Taken)
async def complete(request: HttpRequest, id: str, body: Completion = Completion()) -> Taken:  # noqa: B008
    """End the turn, with a reply or in silence."""
    await require_files(request, body.attachments)
    return await _finish(request, id, Reply(body.text or "", stored(body.attachments), body.unread))


@router.post("/leases/{id}/fail", response=Taken)
async def fail(request: HttpRequest, id: str, body: Failed = Failed()) -> Taken:  # noqa: B008
    """End the turn as failed. Its sender is told the code."""
    return await _finish(request, id, Failure(body.code, body.unread))


def own_agents(request: HttpRequest) -> list[str]:
    return [agent for agent in pull_agents() if agent in caller(request).agents]


def require_agent(request: HttpRequest, agent: str) -> None:
    if agent not in own_agents(request):
        raise NotFound("agent: this token has no pull agent of that name")


def _claimed(run: Run) -> dict[str, Any]:
    times = {"expires_in": settings.LEASE_SECONDS, "deadline_in": run.seconds_left}
    return vars(run) | times | {"id": run.lease_id, "prompt": run.prompt}


async def _perform(request: HttpRequest, pk: str, verb: Verb[Answer]) -> Answer:
    return await _perform_for(own_agents(request), pk, verb)


async def _perform_for(agents: list[str], pk: str, verb: Verb[Answer]) -> Answer:
    answer: Any = await once_not_early(lambda: verbs(pk, verb, agents, verb.size))
    if isinstance(answer, Refused):
        raise answer
    return answer  # type: ignore[no-any-return]


async def _finish(request: HttpRequest, pk: str, result: Result) -> Taken:
    if not await endings(pk, result, own_agents(request), len(getattr(result, "text", ""))):
        raise Fenced("this lease has already ended another way")
    if drafts := _drafts.get(asyncio.get_running_loop()):
        drafts.forget(pk)
    return Taken(id=pk)
