"""What lies between the socket and Django."""

import json
from urllib.parse import urlencode

from outbox.base.content import MAX_REQUEST_BYTES
from tests.harness.service import TOKEN
from tests.web.rig import answer, call, head, message

SIGNED = {"Authorization": f"Bearer {TOKEN}"}
POSTED = json.dumps(message("c1"))
REQUESTS = [
    ("GET", "/api/v1/client", "", SIGNED),
    ("GET", "/api/v1/turns?conversation=%C3%A9+%26&state=%ff", "", SIGNED),
    ("GET", "/api/v1/turns/%00%ff", "", SIGNED),
    ("GET", "/api/v1/turns/a%2Fb", "", SIGNED),
    ("GET", "/api/v1/turns", "", {}),
    ("GET", "/api/v1/turns", "", SIGNED | {"Host": "elsewhere.example"}),
    ("GET", "/api/v1/leases", "", SIGNED),
    ("GET", "/api/v1/nothing", "", SIGNED),
    ("POST", "/api/v1/turns", "{", SIGNED),
    ("POST", "/api/v1/turns", "[" * 100_000, SIGNED),
    ("POST", "/api/v1/turns", "{}", SIGNED),
    ("POST", "/api/v1/turns", POSTED, {}),
    ("POST", "/api/v1/turns", POSTED, {"Authorization": "Bearer wrong"}),
    ("POST", "/api/v1/turns", POSTED, {"Authorization": f"Basic {TOKEN}"}),
    ("POST", "/api/v1/turns", POSTED, SIGNED | {"Host": "elsewhere.example"}),
    ("POST", "/api/v1/turns", POSTED.replace("shop", "other"), SIGNED),
    ("POST", "/api/v1x/turns", POSTED, SIGNED),
    ("POST", "/api/v1/leases//complete", "{}", SIGNED),
    ("POST", "/api/v1/leases/nothing/complete", "{}", SIGNED),
    ("POST", "/api/v1/leases/nothing/complete", "", SIGNED),
    ("POST", "/api/v1/attempts/nothing/start", "{", SIGNED),
    ("POST", "/api/v1/leases", '{"agent": "assistant"}', SIGNED),
    ("GET", "/api/v1/openapi.json", "", {}),
    ("GET", "/hooks/shop", "", {}),
    ("POST", "/hooks/shop", "{}", {}),
    ("GET", "/metrics", "", {"Authorization": "Bearer wrong"}),
    ("GET", "/healthz", "", {"Host": "elsewhere.example"}),
    ("HEAD", "/healthz", "", {}),
    ("GET", "/readyz", "", {}),
    ("GET", "/admin", "", {"Cookie": "other=" + "x" * 20_000}),
    ("GET", "/static/raven_reliability/admin.css", "", {}),
    ("HEAD", "/static/raven_reliability/admin.css", "", {}),
]


def test_the_service_answers_as_djangos_own_handler_does(service, db, client, configure):
    configure((service.home / "config.toml").read_text())
    for method, path, body, headers in REQUESTS:
        real = service.request(method, path, body, headers)
        plain = client.generic(method, path, body, headers=headers)
        assert (real.status, real.body) == (plain.status_code, plain.getvalue()), path
        assert {name: real.headers[name] for name in plain.headers} == dict(plain.headers), path


def test_a_call_that_skips_ninjas_dispatch_gets_the_answer_that_ninja_gives(service):
    def post(scheme):
        response = service.request("POST", "/api/v1/turns", POSTED, {"Authorization": f"{scheme} {TOKEN}"})
        return response.status, response.body, dict(response.headers) | {"Date": ""}

    assert post("Bearer")[0] == 201
    assert post("Bearer") == post("bearer")  # only ninja takes that spelling


def test_a_form_and_its_cookies_reach_a_page(service):
    token, password = "t" * 32, (service.home / "initial-admin-password").read_text().strip()
    form = urlencode({"csrfmiddlewaretoken": token, "username": "admin", "password": password})
    headers = {"Content-Type": "application/x-www-form-urlencoded", "Cookie": f"csrftoken={token}"}

    response = service.request("POST", "/admin/login/", form, headers)

    assert response.status == 302
    assert {"csrftoken", "sessionid"} <= {one.partition("=")[0] for one in response.headers.get_all("Set-Cookie")}


def test_refusals_reach_a_client_that_writes_its_whole_body_first(service):
    def post(body, path="/api/v1/turns", headers=SIGNED):
        response = service.request("POST", path, body, headers)
        return response.status, response.json().get("code")

    largest = json.dumps(message("c1")).encode().ljust(MAX_REQUEST_BYTES)
    for padding in (b" ", largest * 5):
        assert post(largest + padding) == post(iter([largest, padding])) == (413, "too_large")
    assert post(largest, headers={}) == (401, "unauthorized")
    assert post(largest, "/api/v1/nothing") == (404, "not_found")
    assert service.rows("SELECT 1 FROM turns_turn") == []
    assert post(largest) == (201, None)
    assert post(largest[at : at + 500] for at in range(0, len(largest), 500)) == (200, None)


def test_a_client_that_asks_before_it_sends_its_body_is_told(send):
    headers, _, body = call("/turns", message("c1")).partition(b"\r\n\r\n")
    client = send(headers + b"\r\nExpect: 100-continue\r\n\r\n")
    assert client.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
    client.sendall(body)
    assert answer(client).status == 201

    client.sendall(head("/api/v1/turns", f"Content-Length: {MAX_REQUEST_BYTES + 1}", "Expect: 100-continue"))
    assert client.recv(100).startswith(b"HTTP/1.1 413")


def test_what_is_not_http_is_refused_but_not_echoed_or_logged(service, send):
    for data in [
        b"private words\r\n\r\n",
        head("/api/v1/turns", "Content-Length: private"),
        head("/api/v1/turns", "Transfer-Encoding: chunked") + b"private\r\n",
        head("/api/v1/turns", "Content-Type: text/plain; charset*=private''%41"),
    ]:
        response = answer(send(data))
        assert (response.status, b"private" in response.body) == (400, False), data
    assert " ERROR " not in service.log
