"""Every way that a turn ends, is interrupted or starts over. The caller holds the conversation's lock.

Each queues what to say in the same commit: a crash must never leave a finished turn with nothing to send.
"""

from django.conf import settings

from outbox.base.content import Attachments, stored
from outbox.db.batch import Batch
from outbox.messages.queueing import reopen, say, say_last
from outbox.transport import ORDERED, MessageType
from turns.lifecycle import history, journal, merging, remote_cancels
from turns.lifecycle.leases import close_open_lease
from turns.lifecycle.locking import delivery_of
from turns.lifecycle.quoting import about_it, quoted
from turns.lifecycle.states import Phase, begin_run, move
from turns.models import Turn
from turns.notices import BEGUN
from turns.runners.messages import as_prompt, with_attachments


def complete(batch: Batch, turn: Turn, text: str, attachments: Attachments) -> None:
    turn.reply = text if text.strip() else with_attachments("", stored(attachments))  # or history would leave it out
    if turn.about or turn.has_merged:
        turn.prompt = as_prompt(merging.messages_of(batch, turn))
    move(batch, turn, Phase.COMPLETED_LATE if turn.phase == Phase.INTERRUPTED else Phase.COMPLETED)
    say_last(batch, delivery_of(batch, turn), text, attachments)


def complete_ourselves(batch: Batch, turn: Turn, reason: str, notice: str = "") -> None:
    """End a turn that no agent sees: a chat command, or the answer to a question."""
    move(batch, turn, Phase.HANDLED, reason)
    if notice:
        say(batch, delivery_of(batch, turn), MessageType.NOTICE, notice, final=True)
    else:
        say_last(batch, delivery_of(batch, turn))


def cancel_in_silence(batch: Batch, turn: Turn, reason: str) -> None:
    """Its sender has deleted it, or hears of its end from another turn."""
    _stop(batch, turn, reason)
    say_last(batch, delivery_of(batch, turn))


def fail(batch: Batch, turn: Turn, code: str) -> None:
    if code in ("deadline", "unanswered", "question_undelivered", "unconfirmed", "never_started"):
        # We have stopped waiting, but the agent has not.
        remote_cancels.request(batch, turn)
    if turn.phase == Phase.ASKING:
        close_open_lease(batch, turn, "cancelled")
    move(batch, turn, Phase.FAILED, code)
    if code == "deadline" and turn.started and turn.runner.slowed_by_history:
        history.blame(batch, turn, sure=False)
    notice = settings.NOTICES.failure(code)
    never_began = code == "deadline" and not (turn.started or turn.has_journal) and turn.answer is None
    if never_began or (code in ("cut_off_by_length", "empty_answer") and turn.replay_safe):
        notice = notice.replace(f" {BEGUN}", "")
    (_tell_what_was_done if code in ("session_gone", "question_lost") else tell)(batch, turn, notice, final=True)


def cancel(batch: Batch, turn: Turn, reason: str, notice: str = "") -> None:
    _stop(batch, turn, reason)
    notice = notice or about_it(batch, turn, settings.NOTICES.cancelled)
    say(batch, delivery_of(batch, turn), MessageType.NOTICE, notice, final=True)


def abandon(batch: Batch, turn: Turn) -> None:
    """The one ending that is not said: its channel is gone."""
    _stop(batch, turn, "abandoned")


def _stop(batch: Batch, turn: Turn, reason: str) -> None:
    close_open_lease(batch, turn, "cancelled")
    remote_cancels.request(batch, turn)
    move(batch, turn, Phase.CANCELLED, reason)


def park(batch: Batch, turn: Turn) -> None:
    """Effects may have happened, so a person decides. The queue moves on."""
    move(batch, turn, Phase.INTERRUPTED)
    _tell_what_was_done(batch, turn, settings.NOTICES.interrupted, final=False)


def retry(batch: Batch, turn: Turn) -> None:
    """A person has decided to run it again."""
    if turn.phase == Phase.INTERRUPTED:
        remote_cancels.request(batch, turn)
    journal.before_retry(batch, turn)
    begin_run(batch, turn)
    reopen(batch, delivery_of(batch, turn), superseded=ORDERED, ahead=turn.ahead)


def tell(batch: Batch, turn: Turn, notice: str, *, final: bool) -> None:
    say(batch, delivery_of(batch, turn), MessageType.NOTICE, about_it(batch, turn, notice), final=final)


def _tell_what_was_done(batch: Batch, turn: Turn, notice: str, *, final: bool) -> None:
    if not (account := journal.account(batch, turn)):
        return tell(batch, turn, notice, final=final)
    words = "\n\n".join([f"{quoted(batch, [turn])}: {notice}", *account])
    say(batch, delivery_of(batch, turn), MessageType.NOTICE, words, final=final)
    return None
