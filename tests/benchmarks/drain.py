"""How fast a backlog is worked off, with an instant agent and an instant webhook."""

from datetime import UTC, datetime

from tests.benchmarks.peers import QUEUES, peer_rig
from tests.benchmarks.rig import DATABASES, median, preload, rig

CONVERSATIONS = 200
BACKLOGS = (2000, 20000)
PAUSED_TURNS = 30_000
PAUSED = '[channels.paused]\nkind = "pull"\nagent = "assistant"\nmax_waiting_turns = 100_000'


def measure(postgres, runs):
    def each_once():
        """In turn, so that a drift in the machine's speed falls on all alike."""
        rates = {(peer, BACKLOGS[0]): drain_peer(postgres, peer, BACKLOGS[0]) for peer in QUEUES}
        return rates | {(name, count): drain(postgres, name, count) for name in DATABASES for count in BACKLOGS}

    rates = {name: {} for name in (*DATABASES, *QUEUES)}
    for (name, count), rate in median(runs, each_once).items():
        rates[name][str(count)] = rate
    return {"drain_turns_per_second": rates}


def measure_beside_paused(postgres, runs):
    def compare(database):
        with rig(postgres, database, extra=PAUSED) as (service, sink):
            preload(service, PAUSED_TURNS, PAUSED_TURNS, channel="paused")
            service.command("pause", "paused", check=True)
            rounds = iter(range(runs))

            def cost():
                return drain(postgres, database, BACKLOGS[0]) / drain_service(service, sink, BACKLOGS[0], next(rounds))

            return median(runs, cost)

    return {"cost_beside_30000_paused": {database: compare(database) for database in DATABASES}}


def drain(postgres, database, count):
    with rig(postgres, database) as (service, sink):
        return drain_service(service, sink, count)


def drain_service(service, sink, count, round_number=0):
    """From the first claim to the last reply's arrival. Each round on one service needs a number of its own."""
    sink.arrivals.clear()
    preload(service, count, CONVERSATIONS, round_number)
    first = first_due(service)
    service.launch("--only", "workers")  # or the web process's start-up would fall inside the time
    ended = sink.wait_for(count)
    service.stop()
    sink.check(count, CONVERSATIONS)
    return count / (ended - claimed_at(service, first))


def first_due(service):
    shop = "channel_id = (SELECT id FROM outbox_channel WHERE name = 'shop')"
    return service.rows(f"SELECT id FROM turns_turn WHERE due_at IS NOT NULL AND {shop} ORDER BY due_at LIMIT 1")[0][0]


def claimed_at(service, turn_id):
    ((at,),) = service.rows(f"SELECT claimed_at FROM turns_turn WHERE id = '{turn_id}'")
    return (datetime.fromisoformat(at).replace(tzinfo=UTC) if isinstance(at, str) else at).timestamp()


def drain_peer(postgres, name, count, model=""):
    with peer_rig(postgres, name, model=model) as (peer, sink):
        peer.preload(count, CONVERSATIONS)
        began, ended = peer.start().began_at(), sink.wait_for(count)
        sink.check(count, CONVERSATIONS)
        return count / (ended - began)
