"""What /api/v1/docs shows is complete, its examples work, and its errors are the ones that come."""

import json
import re
import shlex

import pytest

from raven_reliability.config.home import FIRST_CONFIG
from tests.harness.service import ROOT, TOKEN
from turns.models import Turn

pytestmark = pytest.mark.django_db(transaction=True)

FIRST = FIRST_CONFIG.format(token=TOKEN)
WITH_A_PULL_AGENT = f"""
agents.coder = {{ kind = "pull" }}
channels.local = {{ kind = "pull", agent = "coder", max_waiting_turns = 3 }}
clients.local = {{ token = "{TOKEN}", channels = ["local"], agents = ["coder"] }}
"""


@pytest.fixture
def document(client):
    return client.get("/api/v1/openapi.json").json()


@pytest.fixture
def calls(document):
    paths = document["paths"].items()
    return {(method.upper(), path.removeprefix("/api/v1")): call for path, of in paths for method, call in of.items()}


def example(call):
    return call.get("requestBody", {}).get("content", {}).get("application/json", {}).get("example")


def listed(call):
    answers = call["responses"].items()
    return {(int(status), code) for status, one in answers for code in re.findall(r"`(\w+)`:", one["description"])}


def test_every_call_field_and_parameter_is_described(document, calls):
    schemas = document["components"]["schemas"].items()
    parts = {f"{name}.{key}": field for name, one in schemas for key, field in one.get("properties", {}).items()}
    parts |= {f"{name} {one['name']}": one for name, call in calls.items() for one in call["parameters"]}

    assert "Incoming.message_id" in parts
    assert [name for name, part in (parts | calls).items() if not part.get("description")] == []


def test_it_says_where_a_token_comes_from_and_shows_none(document):
    (scheme,) = document["components"]["securitySchemes"].values()

    for words in (document["info"]["description"], scheme["description"]):
        assert ("[clients.NAME]" in words, "config.toml" in words) == (True, True)
    assert TOKEN not in json.dumps(document)


def test_the_first_example_is_answered_on_a_new_installation(configure, document, calls, client, api, work):
    configure(FIRST)
    command = re.search(r"```sh\n(.*?)```", document["info"]["description"], re.DOTALL)[1]
    _, url, *options = shlex.split(command.replace("\\\n", "").replace("$TOKEN", TOKEN))
    headers = dict(header.split(": ") for header in options[1:-2:2])

    accepted = client.generic("POST", url, options[-1], headers.pop("Content-Type"), headers=headers)
    assert accepted.status_code == 201
    assert api("POST", "/turns", example(calls["POST", "/turns"])).json()["id"] == accepted.json()["id"]
    work(Turn.objects.get())

    (reply,) = api("POST", "/attempts", example(calls["POST", "/attempts"])).json()["items"]
    assert "Where is my parcel?" in reply["data"]["text"]


def test_the_example_of_every_call_works(configure, calls, api):
    configure(WITH_A_PULL_AGENT)
    unsent = {name for name, call in calls.items() if example(call) is not None}

    def send(path, id="", method="POST", **changes):
        answer = api(method, path.format(id=id), example(calls[method, path]) | changes)
        assert answer.status_code in (200, 201), (path, answer.text)
        unsent.discard((method, path))
        return answer.json()

    def lease():
        return send("/leases")["items"][0]["id"]

    turn, first = send("/turns")["id"], lease()
    for verb in ("start", "heartbeat", "take", "draft", "emit", "begin-step", "end-step", "ask"):
        send(f"/leases/{{id}}/{verb}", first)
    send("/turns/{id}/withdraw", turn)
    send("/stops")
    assert send("/batch")["answers"][0]["body"]["id"] == turn
    send("/turns/{id}/retry", turn)
    send("/turns/{id}/cancel", turn, runs=2)
    for ending in ("complete", "fail"):
        send("/turns", conversation=ending)
        send(f"/leases/{{id}}/{ending}", lease())
    send("/deliveries/{id}/context", send("/deliveries")["id"], "PATCH")
    send("/attempts/{id}/result", send("/attempts")["items"][0]["id"])

    assert unsent == set()


def test_each_call_lists_the_errors_that_it_gives(configure, calls, api):
    configure(WITH_A_PULL_AGENT)

    def refused(method, path, body=None, id="unknown", **options):
        answer = api(method, path.format(id=id), body, **options)
        if answer.status_code >= 400:
            assert (answer.status_code, answer.json()["code"]) in listed(calls[method, path]), (path, answer.text)
            assert answer.json().keys() == {"code", "detail"}
        return answer.status_code

    message = example(calls["POST", "/turns"])
    turn = api("POST", "/turns", message).json()["id"]
    lease = api("POST", "/leases", {"agent": "coder"}).json()["items"][0]["id"]
    assert refused("POST", "/turns", message | {"text": "other"}) == 409
    assert refused("POST", "/turns", message | {"channel": "other"}) == 404
    assert refused("POST", "/turns/{id}/retry", {"runs": 1}, turn) == 409
    assert refused("POST", "/leases/{id}/end-step", {"key": "new"}, lease) == 409
    api("POST", f"/leases/{lease}/fail", {})
    assert refused("POST", "/leases/{id}/complete", {"text": "late"}, lease) == 409
    assert 429 in [refused("POST", "/turns", message | {"conversation": str(number)}) for number in range(5)]

    for (method, path), call in calls.items():
        assert refused(method, path, token="wrong") == 401
        if "{id}" in path:
            refused(method, path, example(call))
        if example(call) is not None:
            assert [refused(method, path, body) for body in (b"{", [1])] == [400, 422], path


def test_the_page_and_the_manual_know_the_same_errors(calls):
    rows = re.findall(r"^\| (\d{3}) \| `(\w+)`", (ROOT / "docs/api.md").read_text(), re.MULTILINE)
    of_no_call = {(405, "wrong_method"), (500, "internal")}

    assert set().union(*map(listed, calls.values())) == {(int(status), code) for status, code in rows} - of_no_call
