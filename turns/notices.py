"""Every sentence that we say in a chat. The `[notices]` table of config.toml replaces any of them."""

from typing import Annotated

from pydantic import AfterValidator, Field

from outbox.base.content import clean
from outbox.base.section import Section

Sentence = Annotated[str, Field(min_length=1, max_length=1000, pattern=r"\S"), AfterValidator(clean)]
Short = Annotated[Sentence, Field(max_length=200)]  # it is never split
# Channels keep room for these in every chunk.
Preface = Annotated[Sentence, Field(max_length=40)]

RETRY = "Send /retry (or !retry) to run it again."
BEGUN = "Work that had already begun may have taken effect."
OWN_SENTENCE = {
    *("deadline", "never_started", "unanswered", "unconfirmed", "crash_loop", "session_gone"),
    *("question_lost", "no_credit", "cut_off_by_length", "empty_answer"),
}


class Notices(Section):
    working: Short = "Working on it…"
    waiting: Short = "Waiting for the agent…"
    behind: Short = "Waiting for an earlier request to finish…"
    unfinished: Preface = "(still writing…)"
    late: Preface = "(Sent late)"
    repeat: Preface = "(Possible repeat)"

    interrupted: Sentence = f"I was interrupted while working on this, and some of it may already be done. {RETRY}"
    steps_done: Sentence = "Done: {steps}."
    steps_in_doubt: Sentence = "Begun, but I do not know how it ended: {steps}."
    steps_unknown: Sentence = "I have lost track of its steps, so anything may have happened. A retry starts over."
    cancelled: Sentence = f"Stopped. {BEGUN}"
    undelivered: Short = "I could not confirm that my reply reached you."
    agent_held: Sentence = "I cannot work on this right now. I have kept it, and will answer as soon as I can."
    authorize: Sentence = "The agent is waiting to be authorized, and will go on once it is."
    unreadable: Sentence = "I cannot read this kind of message. Please send it as text."
    incomplete: Sentence = "I could read only part of your message."
    only_choices: Sentence = "Please answer my question with one of its choices. I will get to this message afterwards."
    question_expired: Sentence = "No answer came in time, so I am going on without one."
    approval: Sentence = "May the agent do this?"
    approval_masked: Sentence = "The agent seems to have masked part of this as a secret. What it masked still runs."
    approval_expired: Sentence = "No answer came in time, so I denied the agent's request for approval."
    approval_denied: Sentence = (
        "I denied the agent's request for approval, because I could not be sure what a yes would allow. "
        "Ask again if you want it done."
    )
    approval_unconfirmed: Sentence = "I do not know whether your approval reached the agent, and will not repeat it."
    approval_closed: Sentence = "The agent is no longer waiting for that approval, so an answer changes nothing."
    file_not_fetched: Short = "I could not get the file {name} ({code})."
    file_not_sent: Short = "I could not send the file {name} ({code})."
    no_words: Short = "(no text)"

    # A failure is told by the sentence named after its reason, or else by `failed`.
    failed: Sentence = f"I could not finish this ({{code}}). {BEGUN} {RETRY}"
    deadline: Sentence = f"This took too long, so I stopped. {BEGUN} {RETRY}"
    never_started: Sentence = f"I could not get to this in time. {RETRY}"
    unanswered: Sentence = f"My question expired without an answer, so I stopped. {RETRY}"
    unconfirmed: Sentence = f"I have closed the request that was interrupted. {RETRY}"
    crash_loop: Sentence = f"This crashed every time that I tried it, so I gave up. {RETRY}"
    session_gone: Sentence = f"The agent lost track of this. {BEGUN} {RETRY}"
    question_lost: Sentence = f"I was restarted while I waited for your answer, so I withdraw my question. {RETRY}"
    no_credit: Sentence = f"The model's account is out of credit, which its owner has to mend. {BEGUN} {RETRY}"
    cut_off_by_length: Sentence = f"My answer was cut off, because it ran out of room. {BEGUN} {RETRY}"
    empty_answer: Sentence = f"The model gave an empty answer. {BEGUN} {RETRY}"

    # Answers to chat commands.
    retrying: Sentence = "Trying again. {message}"
    nothing_to_retry: Sentence = "There is nothing to retry."
    nothing_to_stop: Sentence = "There is nothing to stop."
    nothing_to_resend: Sentence = "There is no failed reply to send again."
    stopped: Sentence = "What I stopped: {messages}"
    not_stopped: Sentence = "Requests that are still running or waiting here: {count}"
    started_afresh: Sentence = "Starting afresh from your next message."
    moderators_only: Sentence = "Only a moderator can do that here."
    was_paused: Sentence = "I was paused when your command came. Send it again if you still need it."
    status_none: Sentence = "I have no earlier message from you here."
    status_accepted: Sentence = "Your last message is waiting its turn."
    status_running: Sentence = "I am working on your last message."
    status_question: Sentence = "I am waiting for your answer to my question."
    status_interrupted: Sentence = f"Your last message was interrupted. {RETRY}"
    status_completed: Sentence = "I have finished your last message."
    status_failed: Sentence = f"Your last message failed ({{code}}). {RETRY}"
    status_cancelled: Sentence = f"Your last message was stopped. {RETRY}"
    status_sending: Sentence = "I have finished your last message, but my reply has not been delivered yet."
    status_undelivered: Sentence = "My reply to your last message could not be delivered."
    resend_hint: Sentence = "Send /resend (or !resend) and I will send it again."
    earlier_accepted: Sentence = "{message} is waiting its turn."
    earlier_running: Sentence = "I am working on {message}."
    earlier_question: Sentence = "{message} is waiting for your answer to my question."
    earlier_interrupted: Sentence = "{message} was interrupted, and some of it may already be done."
    earlier_sending: Sentence = "My reply to {message} has not been delivered yet."
    earlier_undelivered: Sentence = "My reply to {message} could not be delivered."

    # The lines of /help, which are also a platform's menu.
    help: Sentence = "These work with / or !, each as a whole message:"
    help_stop: Short = "Stop what I am doing for you"
    help_retry: Short = "Run your interrupted, failed or stopped request again"
    help_status: Short = "See how your requests stand"
    help_resend: Short = "Get a reply that could not be delivered"
    help_new: Short = "Start afresh, without our earlier conversation"
    help_help: Short = "List these commands"

    def failure(self, code: str) -> str:
        return str(getattr(self, code) if code in OWN_SENTENCE else self.failed).replace("{code}", code)

    def status(self, state: str, code: str) -> str:
        return str(getattr(self, f"status_{state}")).replace("{code}", code)

    def earlier(self, state: str, quote: str) -> str:
        return str(getattr(self, f"earlier_{state}")).replace("{message}", quote)

    def describe(self, command: str) -> str:
        return str(getattr(self, f"help_{command}"))

    def about_file(self, key: str, name: str, code: str) -> str:
        return str(getattr(self, key)).replace("{code}", code).replace("{name}", name)
