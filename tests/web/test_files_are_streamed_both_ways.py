import os
import socket

import pytest

from tests.harness.service import TOKEN
from tests.harness.waiting import until
from tests.web.rig import CONFIG, MIB, answer, claim, head

AUTHORIZATION = f"Authorization: Bearer {TOKEN}"
OTHERS = """
worker = { token = "worker", agents = ["assistant"] }
stranger = { token = "stranger", channels = ["other"] }
[channels.other]
kind = "pull"
agent = "assistant"
[files]
max_file_mib = 6
max_store_mib = 10
"""


@pytest.fixture
def service(make_service):
    return make_service(CONFIG + OTHERS, lease_seconds=600).start("--only", "web")


def upload(service, data, name="a.bin", token=TOKEN):
    headers = {"Authorization": f"Bearer {token}", "Content-Type": "text/html"}
    return service.request("POST", f"/api/v1/files?name={name}", data, headers)


def pieces(mib):
    """Sent with no Content-Length."""
    return (bytes(MIB) for _ in range(mib))


def test_a_file_comes_back_equal_and_only_to_those_who_may_touch_it(service):
    data = os.urandom(5 * MIB + 1)
    created = upload(service, data, "..%2F..%2F%E7%8C%AB%22.html")
    file, path = created.json(), f"/files/{created.json()['id']}"
    assert (created.status, file) == (
        201,
        {"id": file["id"], "name": '猫".html', "type": "text/html", "size": len(data)},
    )
    got = service.api("GET", path)
    assert (got.body == data, got.headers["Content-Disposition"].split(";")[0]) == (True, "attachment")
    assert [service.api("GET", path, token=token).status for token in ("worker", "stranger")] == [404, 404]

    stolen = {"channel": "other", "conversation": "c", "message_id": "m", "text": ""}
    for fields in ({"attachments": [{"id": file["id"]}]}, {"quotes": [{"attachments": [{"id": file["id"]}]}]}):
        assert service.api("POST", "/turns", stolen | fields, token="stranger").status == 404
    service.say(attachments=[{"id": file["id"]}])
    assert [service.api("GET", path, token=token).status for token in ("worker", "stranger")] == [200, 404]

    empty = upload(service, b"", token="worker").json()["id"]
    assert service.api("GET", f"/files/{empty}").status == 404
    done = service.api("POST", f"/leases/{claim(service)}/complete", {"attachments": [{"id": empty}]}, token="worker")
    assert (done.status, service.api("GET", f"/files/{empty}").body) == (200, b"")


def test_what_is_too_large_cut_short_or_without_room_is_refused_and_leaves_nothing(service, send):
    assert answer(send(head("/api/v1/files", AUTHORIZATION, f"Content-Length: {7 * MIB}"))).status == 413
    assert answer(send(head("/api/v1/files", "Content-Length: 5", "Expect: 100-continue"))).status == 401
    assert upload(service, pieces(20)).json() == {"code": "too_large", "detail": "file: must be at most 6 MiB"}
    cut = send(head("/api/v1/files", AUTHORIZATION, f"Content-Length: {2 * MIB}") + bytes(MIB))
    until(lambda: service.rows("SELECT id FROM outbox_filechunk"))
    cut.shutdown(socket.SHUT_RDWR)
    until(lambda: not service.rows("SELECT id FROM outbox_storedfile"))

    assert upload(service, pieces(6)).status == 201
    assert [upload(service, data).json()["code"] for data in (pieces(5), bytes(5 * MIB))] == ["store_full"] * 2
    assert service.rows("SELECT size FROM outbox_filestore") == [(6 * MIB,)]
    assert service.say("text still flows")
