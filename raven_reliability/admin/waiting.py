"""What a turn or a delivery waits for, in sentences that link to it. Several things can hold it at once."""

from collections.abc import Iterator

from django.conf import settings
from django.urls import reverse
from django.utils.html import format_html

from outbox.db import clock
from outbox.models import Channel, DeliveryRecord, Message
from outbox.transport import INDICATORS, Transport
from raven_reliability.admin.words import anchor, conversation_link, link, moment, url, with_code
from turns.lifecycle.leases import open_leases
from turns.lifecycle.states import WAITING, Phase
from turns.models import CONTENT, AgentHold, Turn
from turns.monitoring import causes
from turns.monitoring.concerns import counted
from turns.recovery import hosts
from turns.recovery.heartbeats import Role, is_alive
from turns.runners.base import Runner


def of_turn(turn: Turn) -> list[str]:
    """Its run and its messages may wait for the same thing."""
    return list(dict.fromkeys(_of_turn(turn)))


def of_delivery(delivery: DeliveryRecord) -> list[str]:
    if delivery.state == DeliveryRecord.State.OPEN and delivery.turn_id:
        return [format_html("The end of the turn {}. It has nothing to send yet.", link(Turn, delivery.turn_id))]
    return _to_send(delivery)


def _of_turn(turn: Turn) -> Iterator[str]:
    if turn.merged_into:
        first = Turn.objects.defer(*CONTENT).filter(id=turn.merged_into).first()
        if first and not first.ended_at:
            yield format_html("The run of {}, into which it was merged.", _turn(first))
        yield from of_turn(first) if first else ()
        return
    if turn.phase == Phase.INTERRUPTED:
        yield "Its sender or an operator, to retry or cancel it. Its side effects may have happened."
    elif turn.phase == Phase.ASKING:
        question = anchor(url(DeliveryRecord, "change", turn.delivery_id), "open question")
        yield format_html("An answer to its {}, until {} UTC.", question, moment(turn.deadline_at))
    elif turn.phase in WAITING:
        yield from _to_run(turn)
    elif turn.phase == Phase.RUNNING:
        yield from _for_a_worker(settings.AGENTS.get(turn.agent))
    yield from _to_send(turn.delivery)


def _to_send(delivery: DeliveryRecord) -> list[str]:
    if delivery.state != DeliveryRecord.State.PENDING:
        return []
    transport = settings.CHANNELS.get(delivery.channel.name)
    waits = [*_for_its_way(delivery), *_for_a_worker(transport)] or [*_for_a_retry(delivery)]
    if transport and transport.pulled:
        name = _channel(delivery.channel)
        waits.append(format_html("The adapter of {}, to take its messages and report them sent.", name))
    return waits or ["A worker, to send it. Nothing holds it back."]


def _for_its_way(delivery: DeliveryRecord) -> Iterator[str]:
    channel, held_code = delivery.channel, delivery.conversation.held_code
    name = _channel(channel)
    if _is_removed("channel", channel.name):
        yield format_html("The channel {}, which is no longer configured, to send its messages.", name)
    if channel.paused:
        yield format_html("The channel {} to be resumed. It is paused, and sends nothing.", name)
    if channel.held_at:
        why = with_code(causes.of_channel(channel.name, channel.held_code))
        yield format_html("The channel {}, which is held. {}", name, why)
    if held_code:
        why = with_code(causes.of_channel(channel.name, held_code))
        yield format_html("The conversation {}, which is held. {}", conversation_link(delivery.conversation_id), why)
    queue = Message.objects.filter(conversation=delivery.conversation_id, place__isnull=False).order_by("place")
    if (ahead := queue.values_list("delivery", flat=True).first()) not in (None, delivery.id):
        yield format_html("The delivery {}, which is ahead of it in its conversation.", link(DeliveryRecord, ahead))


def _for_a_retry(delivery: DeliveryRecord) -> Iterator[str]:
    channel, owed = delivery.channel, delivery.messages.filter(queued_at__isnull=False).exclude(type__in=INDICATORS)
    if channel.posts_resume_at and channel.posts_resume_at > clock.now():
        until = moment(channel.posts_resume_at)
        yield format_html("The channel {}, which is throttled until {} UTC.", _channel(channel), until)
    if tried := owed.exclude(code="").order_by("number").values_list("due_at", "code").first():
        due_at, code = tried
        when = f"The next try at sending, at {moment(due_at)} UTC" if due_at else "The send that is under way"
        yield format_html("{}. The last one failed. {}", when, with_code(causes.of_channel(channel.name, code)))


def _for_a_worker(section: Runner | Transport | None) -> Iterator[str]:
    if section and not section.pulled and not is_alive(Role.WORKER, clock.now()):
        yield format_html("A {}. None is running.", anchor(reverse("admin:index"), "worker"))


def first_in_queue(conversation_id: str) -> Turn | None:
    queue = Turn.objects.filter(conversation=conversation_id, place__isnull=False)
    return queue.defer(*CONTENT).order_by("place").first()


def _to_run(turn: Turn) -> list[str]:
    first = first_in_queue(turn.conversation_id) or turn
    waits = [*_for_its_channel(turn), *_for_its_queue(turn, first), *_for_its_agent(turn, first)]
    return waits or [_for_a_claim(turn)]


def _for_its_channel(turn: Turn) -> Iterator[str]:
    name = _channel(turn.channel)
    if _is_removed("channel", turn.channel.name):
        yield format_html("The channel {}, which is no longer configured.", name)
    if turn.channel.paused:
        yield format_html("The channel {} to be resumed. It is paused, and starts no run.", name)
    if turn.fetching:
        yield format_html("{}, still to be fetched from {}.", counted(turn.fetching, "file"), name)
    if turn.gather_at:
        yield format_html("The earlier messages of its thread, still to be fetched from {}.", name)


def _for_its_queue(turn: Turn, first: Turn) -> Iterator[str]:
    if first.id == turn.id or turn.place is None:
        return
    ahead = Turn.objects.filter(conversation=turn.conversation_id, place__lt=turn.place).count()
    queue = format_html(
        "It has {} ahead of it in the conversation {}.", counted(ahead, "turn"), conversation_link(turn.conversation_id)
    )
    if first.phase == Phase.ASKING:
        yield format_html("An answer to the open question of {}. {}", _turn(first), queue)
    else:
        doing = "is running" if first.phase == Phase.RUNNING else "is waiting too"
        yield format_html("The end of {}, which {}. {}", _turn(first), doing, queue)


def _for_its_agent(turn: Turn, first: Turn) -> Iterator[str]:
    name, runner = _agent(turn), settings.AGENTS.get(turn.agent)
    if _is_removed("agent", turn.agent):
        yield format_html("The agent {}, which is no longer configured.", name)
    elif hold := AgentHold.objects.filter(id=turn.agent).first():
        yield format_html("The agent {}, which is held. {}", name, with_code(causes.of_agent(turn.agent, hold.code)))
    elif first.phase == Phase.REQUEUED and first.reason and first.agent == turn.agent:
        why = with_code(causes.of_agent(turn.agent, first.reason))
        yield format_html("The agent {}, which did not take the last try. {}", name, why)
    yield from _for_a_worker(runner)


def _for_a_claim(turn: Turn) -> str:
    """Nothing else holds it."""
    runner, running = settings.AGENTS.get(turn.agent), open_leases().filter(agent=turn.agent).count()
    if runner and running >= runner.concurrency:
        others = anchor(url(Turn, "changelist", agent=turn.agent, state="running"), counted(running, "turn"))
        return format_html("Room at the agent {}. It is running {}, which is its concurrency.", _agent(turn), others)
    if turn.due_at and turn.due_at > clock.now():
        if turn.merge_key and not turn.claimed_at:
            return "The rest of what its sender is writing, to share one run."
        return f"Its next try, at {moment(turn.due_at)} UTC."
    if runner and runner.pulled:
        idle = "" if running else " None is running a turn: if this lasts, start one or check its token."
        return format_html("A pull worker of the agent {}, to claim it.{}", _agent(turn), idle)
    return format_html("A worker, to give it to the agent {}. Nothing holds it back.", _agent(turn))


def _is_removed(table: str, name: str) -> bool:
    return name not in (settings.AGENTS if table == "agent" else settings.CHANNELS) and not hosts.knowing(table, name)


def _turn(turn: Turn) -> str:
    return format_html("the turn {}", link(Turn, turn.id))


def _channel(channel: Channel) -> str:
    return anchor(url(Channel, "change", channel.pk), channel.name)


def _agent(turn: Turn) -> str:
    return anchor(url(Turn, "changelist", agent=turn.agent, state="accepted"), turn.agent)
