"""How fast a backlog is worked off, with an instant agent and an instant webhook."""

from datetime import UTC, datetime

from tests.benchmarks.rig import DATABASES, median, preload, rig

CONVERSATIONS = 200
BACKLOGS = (2000, 20000)


def measure(postgres, runs):
    rates = {
        database: {str(count): median(runs, drain, postgres, database, count) for count in BACKLOGS}
        for database in DATABASES
    }
    return {"drain_turns_per_second": rates}


def drain(postgres, database, count):
    """From the first claim to the last reply's arrival."""
    with rig(postgres, database) as (service, sink):
        preload(service, count, CONVERSATIONS)
        service.launch()
        ended = sink.wait_for(count)
        service.stop()
        sink.check(count, CONVERSATIONS)
        ((began,),) = service.rows("SELECT min(claimed_at) FROM turns_lease")
        began = datetime.fromisoformat(began).replace(tzinfo=UTC) if isinstance(began, str) else began
        return count / (ended - began.timestamp())
