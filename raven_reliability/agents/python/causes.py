"""What a Python agent's codes mean, and what to do about each."""

from outbox.base.causes import Cause

CAUSES = (
    Cause("agent_error", "The function raised", "Read the traceback of `agent.crashed` in the log."),
    Cause(
        "import_failed",
        "The agent's `target` cannot be imported",
        "Read the traceback of `agent.import_failed` in the log, and mend the module.",
    ),
    Cause("import_hung", "Importing the agent's `target` takes too long", "Move slow work out of the import."),
    Cause("no_process", "No process could be started for the agent", "Read `agent.cannot_start` in the log."),
    Cause("process_died", "The agent's process died", "Read the log, and the kernel's for out-of-memory kills."),
    Cause("bad_answer", "The function returned something that is no answer", "Mend it."),
    Cause("process_retired", "The agent's process was replaced before the run began", "Nothing: it is tried again."),
)
