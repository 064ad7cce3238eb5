"""The codes that a turn of any kind of agent can wait or fail with."""

from outbox.base.causes import Cause

CAUSES = (
    Cause("unreachable", "The agent cannot be reached", "Check its `url`, and that it is running."),
    Cause(
        "timeout connection_lost http_408",
        "The agent answers too slowly, or drops the connection",
        "Read its log, and check any proxy before it.",
    ),
    Cause("http_429", "The agent is throttling us", "Lower its `concurrency`, or raise the limit at its end."),
    Cause("http_5*", "The agent's server has a fault of its own", "Read its log, or its provider's status page."),
    Cause("bad_key http_401 http_403", "The agent refuses our key", "Get one that it accepts.", "api_key"),
    Cause("http_3* http_404 http_405", "Nothing at the agent's `url` takes our requests", "Correct it and reload."),
    Cause("http_4*", "The agent refused the request", "Read its log for the reason."),
    Cause("deadline", "The run took longer than `deadline_seconds`", "Mend the agent, or raise that."),
    Cause(
        "never_started",
        "The turn waited for longer than `start_within_seconds`",
        "Retry, if an answer is still wanted.",
    ),
    Cause(
        "crash_loop",
        "The process that ran the turn kept dying",
        "Find what kills it, often a lack of memory, before you retry.",
    ),
    Cause("session_gone", "The agent no longer knows the run", "Check its effects, then retry."),
    Cause(
        "interrupted",
        "A crash cut the run off, and its side effects may have happened",
        "Check what the agent did, then retry or cancel.",
    ),
    Cause("unanswered unconfirmed", "Nobody answered, or decided, in time", "Nothing: the sender can send /retry."),
    Cause("question_lost", "The agent was restarted while it waited for an answer", "Check its effects, then retry."),
    Cause(
        "question_undelivered",
        "The agent's question never reached the sender",
        "Mend what made its delivery fail, then retry.",
    ),
    Cause("agent_error agent_failed", "The agent reported a failure", "Read its log."),
    Cause("agent_rejected agent_cancelled agent_stopped", "The agent refused or stopped the run", "Read its log."),
    Cause("empty_answer", "The agent's answer was empty", "Retry. If it happens again, read the agent's log."),
    Cause("bad_answer", "The agent's answer has a form that we cannot read", "Check its `kind` and `url`, or mend it."),
    Cause("bad_choices", "The agent's question has choices that cannot be shown", "Mend the agent."),
    Cause("answer_too_large", "The agent's answer is over the limit", "Have it send long output as a file."),
    Cause("cut_off_by_length", "The model ran out of room for its answer", "Raise its limit on output."),
    Cause(
        "claim_unconfirmed start_refused",
        "The database did not confirm the start of the run, so nothing was run",
        "It is tried again. If this lasts, check the database.",
    ),
    Cause("internal_error", "The service itself has a fault", "Read the traceback in its log, and report it."),
    Cause("*", "The agent gave this code", "Look it up in the agent's log or documentation."),
)
