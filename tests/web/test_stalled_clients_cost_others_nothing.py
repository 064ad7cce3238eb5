"""Clients that stop in their headers, in their body or before their answer's end."""

import resource
from contextlib import suppress

import pytest

from tests.harness.waiting import until
from tests.web.rig import MIB, MOST_THREADS, answer, answered, call, claim, head, message, open_connections, web_process

LARGE_FILE = head("/static/ninja/swagger-ui-bundle.js", method="GET")  # over 1 MiB
STALLS = [
    b"",
    b"POST /api/v1/turns HTTP/1.1\r\nHost: loc",
    head("/api/v1/turns", "Content-Length: 100"),
    head("/api/v1/turns", "Transfer-Encoding: chunked") + b"5\r\nhe",
    head("/api/v1/turns", f"Content-Length: {5 * MIB}"),
    head("/hooks/shop", "Content-Length: 100") + b"{",
    head("/admin/login/", "Content-Length: 100"),
    call("/turns", message("stalled"))[:-1],
]
HOARDS = {
    "bodies": (head("/api/v1/turns", f"Content-Length: {4 * MIB}") + b" " * (4 * MIB - 1), 150),
    "headers": (head("/api/v1/turns", *[f"X-{n}: {'x' * 60_000}" for n in range(70)])[:-4], 150),
    "answers": (LARGE_FILE * 4, 400),
}


def test_a_thousand_stalled_requests_hold_no_thread_and_stop_no_worker(service, send):
    turn = service.say()
    lease = claim(service)
    for stall in STALLS * 125 + [LARGE_FILE] * 40:
        send(stall)

    assert service.answers("/healthz")
    assert service.answers("/admin/login/")
    for verb in ("start", "heartbeat", "complete"):
        assert service.api("POST", f"/leases/{lease}/{verb}", {}).status == 200
    assert service.turn(turn)["state"] == "completed"
    assert service.turn(service.say(conversation="c2"))["state"] == "accepted"
    assert len(open_connections(service)) >= 1040
    assert web_process(service).num_threads() < MOST_THREADS


def test_every_kind_of_stall_is_ended_even_if_it_drips(service, send):
    def all_ended():
        for client in dripping:
            with suppress(OSError):
                client.send(b"x")
        return not open_connections(service)

    dripping = [send(b"GET /healthz HTTP/1.1\r\nX-Slow: "), send(head("/api/v1/turns", "Content-Length: 100000"))]
    for stall in [*STALLS, LARGE_FILE * 8]:
        send(stall)
    poll = send(call("/leases", {"agent": "assistant", "wait": 30}))
    assert answer(poll).json() == {"items": []}  # waiting for us is no stall
    poll.close()

    until(all_ended, what="the service to hang up")
    assert " ERROR " not in service.log


@pytest.mark.parametrize("kind", HOARDS)
def test_stalled_requests_share_a_bounded_amount_of_memory_and_make_way(service, send, kind):
    (data, count), process = HOARDS[kind], web_process(service)
    before, clients = process.memory_info().rss, []
    for _ in range(count):
        with suppress(ConnectionError):
            clients.append(send(data))
            until(lambda: kind != "answers" or answered(clients[-1:]))

    assert service.turn(service.say("x" * MIB))["state"] == "accepted"
    assert process.memory_info().rss - before < 400 * MIB
    if kind == "bodies":
        clients[0].sendall(b" ")
        refused = answer(clients[0])
        assert (refused.status, refused.headers["Retry-After"]) == (503, "1")


def test_when_connections_run_out_the_oldest_make_way(service, send):
    web_process(service).rlimit(resource.RLIMIT_NOFILE, (200, 200))
    clients = []
    for _ in range(15):
        clients += [send(STALLS[2]) for _ in range(20)]
        assert service.answers("/healthz")

    assert service.turn(service.say())["state"] == "accepted"
    assert answered([clients[0], clients[-1]]) == [clients[0]]
