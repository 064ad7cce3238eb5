"""What happened to a turn, read from its leases, messages and attempts and from the admin's log."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from django.conf import settings
from django.contrib.admin.models import LogEntry
from django.contrib.contenttypes.models import ContentType
from django.db.models import Model
from django.utils.html import format_html

from outbox.ids import fingerprint
from outbox.models import Attempt, Channel, DeliveryRecord, Message
from raven_reliability.admin.words import age, link, size
from turns.models import Fetch, Lease, Step, Turn
from turns.monitoring.concerns import counted, in_bytes

# A week of retries is ten thousand attempts.
MOST_SHOWN = 200
LEASE_OUTCOMES = {
    "reattach": "the lease lapsed; recovery reattaches to the run",
    "run_again": "the lease lapsed; recovery found it safe to run again",
    "park": "the lease lapsed after side effects may have begun; a person decides",
    "departed": "the replay left out steps that had ended; a person decides",
    "in_doubt": "the run came again to a step that may have taken effect; a person decides",
    "crash_loop": "too many leases lapsed; recovery gave up",
    "deadline": "the run reached its time limit",
}


@dataclass(frozen=True)
class Event:
    at: datetime
    title: str
    state: str = ""
    code: str = ""
    detail: str = ""
    ahead: bool = False  # it has yet to happen


def of_turn(turn: Turn) -> list[Event]:
    events = [Event(turn.accepted_at, "Accepted"), *_of_files(turn)]
    if turn.merged_into and (first := Turn.objects.filter(id=turn.merged_into).first()):
        title, run = format_html("Merged into the turn {}", link(Turn, first.id)), _of_run(first)
        merged = Event(_merged_at(turn, run), title, detail="The run and the reply that follow are that turn's")
        return _in_order([*events, merged, *(event for event in run if event.at >= merged.at)])
    run = _of_run(turn)
    events += run
    for one in Turn.objects.filter(merged_into=turn.id).order_by("number") if turn.has_merged else ():
        title = format_html("Merged the turn {} into its run", link(Turn, one.id))
        detail = "" if turn.delivery.erased else size(one.text, one.attachments)
        events.append(Event(_merged_at(one, run), title, detail=detail))
    return _in_order(events)


def _of_run(turn: Turn) -> list[Event]:
    """Its first claim comes first."""
    events: list[Event] = []
    for lease in reversed(turn.leases.order_by("-claimed_at")[:MOST_SHOWN]):
        events += _of_lease(lease)
    for step in reversed(turn.steps.defer("key", "result").order_by("-number")[:MOST_SHOWN]):
        events.append(_of_step(step, turn))
    if turn.ended_at:
        events.append(Event(turn.ended_at, "Turn ended", turn.state, turn.reason))
    if turn.due_at:
        events.append(Event(turn.due_at, "Next run is due", code=turn.reason, ahead=True))
    if turn.deadline_at:
        events.append(Event(turn.deadline_at, "Deadline of this wait", ahead=True))
    return events + of_delivery(turn.delivery) + of_operators(turn)


def of_delivery(delivery: DeliveryRecord) -> list[Event]:
    messages = {message.id: message for message in delivery.messages.order_by("number")}
    events = [event for message in messages.values() for event in _of_message(message)]
    attempts = list(Attempt.objects.filter(message__delivery=delivery).order_by("-claimed_at")[: MOST_SHOWN + 1])
    if len(attempts) > MOST_SHOWN:
        events.append(Event(attempts.pop().claimed_at, "Earlier attempts are not shown"))
    for attempt in reversed(attempts):
        message, detail = messages.get(attempt.message_id), ""
        if not message:  # queued since we read them
            continue
        if attempt.outcome == "sent" and message.receipt is not None:
            detail = _receipt(message.receipt, delivery.channel.name)
        title = f"Attempt at the {_name(message)}"
        events.append(Event(attempt.claimed_at, title, attempt.outcome or "sending", attempt.code, detail))
    if ended_at := delivery.failed_at or delivery.settled_at:
        events.append(Event(ended_at, "Delivery ended", delivery.state, delivery.code))
    return _in_order(events + of_operators(delivery))


def of_operators(row: Model) -> list[Event]:
    entries = LogEntry.objects.filter(content_type=ContentType.objects.get_for_model(row), object_id=str(row.pk))
    latest = entries.select_related("user").order_by("-action_time")[:MOST_SHOWN]
    return [Event(entry.action_time, f"{entry.change_message} by {entry.user}") for entry in reversed(latest)]


def of_channel(channel: Channel) -> list[Event]:
    commands = channel.pauses.filter(by_command=True).order_by("-id")[:MOST_SHOWN]
    events = [Event(one.at, f"{'Paused' if one.paused else 'Resumed'} from the command line") for one in commands]
    return _in_order(events + of_operators(channel))


def _in_order(events: list[Event]) -> list[Event]:
    return sorted(events, key=lambda event: (event.ahead, event.at))


def _merged_at(merged: Turn, run: list[Event]) -> datetime:
    """No row has the instant. It is the run's first claim, or soon after the arrival of a message in mid-run."""
    return max(merged.accepted_at, run[0].at) if run else merged.accepted_at


def _of_files(turn: Turn) -> Iterator[Event]:
    """Only each file's place, size and fate: its name, type and address are content."""
    fetches = {fetch.file["url"]: fetch for fetch in Fetch.objects.filter(turn=turn)} if turn.fetching else {}
    quoted = [file for quote in (turn.about or {}).get("quotes", []) for file in quote["attachments"]]
    kinds = [("File", turn.attachments, turn.accepted_at), ("Quoted file", quoted, turn.accepted_at)]
    if answered := (turn.answer or {}).get("attachments"):
        at = Turn.objects.filter(id=turn.answer.get("turn_id")).values_list("accepted_at", flat=True).first()
        kinds.append(("The answer's file", answered, at or turn.changed_at))
    for kind, files, at in kinds:
        for number, file in enumerate(files[:MOST_SHOWN], 1):
            title = f"{kind} {number} of {len(files)}"
            if "id" in file:
                yield Event(at, title, "stored", detail=in_bytes(file.get("size", 0)))
            elif "missing" in file:
                yield Event(at, title, "missing", file["missing"])
            elif fetch := fetches.get(file.get("url")):
                yield Event(at, title, "fetching", detail=f"{counted(fetch.tries, 'try', 'tries')} so far")
            else:
                yield Event(at, title, "reference", detail="Only its address is kept with this turn")


def _of_lease(lease: Lease) -> Iterator[Event]:
    yield Event(lease.claimed_at, f"Run {lease.run} leased", detail=f"To {lease.holder}, in mode {lease.mode}")
    if lease.started_at:
        yield Event(lease.started_at, f"Run {lease.run} started")
    if lease.closed_at:
        title = f"Lease closed after {age(lease.claimed_at, lease.closed_at)}"
        yield Event(
            lease.closed_at, title, lease.outcome, lease.code, LEASE_OUTCOMES.get(lease.outcome, "").capitalize()
        )


def _of_step(step: Step, turn: Turn) -> Event:
    title = f"Step {step.number}" + (f": {step.name}" if step.name else "")
    if step.ended_at:
        return Event(step.begun_at, title, "done", detail=f"Took {age(step.begun_at, step.ended_at)}")
    if turn.phase == Turn.Phase.RUNNING and step.run == turn.runs:
        return Event(step.begun_at, title, "running")
    if step.safe:
        return Event(step.begun_at, title, "unfinished", detail="It is safe to repeat")
    return Event(step.begun_at, title, "in_doubt", detail="It may have taken effect, and a retry repeats it")


def _of_message(message: Message) -> Iterator[Event]:
    text, attachments = message.part.get("text") or message.part.get("draft"), message.part.get("attachments")
    detail = size(text or "", attachments) if text or attachments else ""
    yield Event(message.created_at, f"Queued the {_name(message)}", detail=detail)
    if message.due_at:
        channel = message.channel
        waits = "The channel is paused" if channel.paused else "The channel is held" if channel.held_at else ""
        yield Event(message.due_at, f"Next try at the {_name(message)}", code=message.code, detail=waits, ahead=True)


def _name(message: Message) -> str:
    kind = f"{message.type}'s file" if message.file else message.type
    return kind + (f", part {message.index + 1} of {message.count}" if message.count > 1 else "")


def _receipt(receipt: Any, channel: str) -> str:
    """A receipt may contain message text. Show only what its channel recognises as the platform's message id."""
    transport = settings.CHANNELS.get(channel)
    if transport and (public := transport.public_receipt(receipt)):
        return f"Receipt {public}"
    written = json.dumps(receipt, ensure_ascii=False, separators=(",", ":"), sort_keys=True)
    return f"Receipt of {counted(len(written.encode()), 'byte')}, fingerprint {fingerprint(written)}"
