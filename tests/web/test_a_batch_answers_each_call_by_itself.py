import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from raven_reliability.client.batches import can_carry
from raven_reliability.web.calls import VIEWS
from tests.harness.steps import deliver
from tests.turns.api.test_the_lease_api import CONFIG
from tests.web.rig import message
from turns.models import Turn

NO_SUCH_ID = "0" * 24


@pytest.fixture(autouse=True)
def pulled(db, configure):
    configure(CONFIG)


@pytest.fixture
def batch(api):
    def post(*calls, **options):
        response = api("POST", "/batch", {"calls": [{"path": path, "body": body} for path, body in calls]}, **options)
        return [(answer["status"], answer["body"]) for answer in response.json()["answers"]]

    return post


@pytest.fixture
def leases(api, batch):
    def claim(count):
        first = Turn.objects.count()
        batch(*(("/turns", message(str(first + number))) for number in range(count)))
        return [one["id"] for one in api("POST", "/leases", {"agent": "assistant", "limit": count}).json()["items"]]

    return claim


def test_each_answer_is_the_one_that_its_call_gets_alone(api, batch, leases):
    ended, running = leases(2)
    api("POST", f"/leases/{ended}/complete", {"text": "done"})
    calls = [
        ("/turns", message("0")),
        ("/turns", message("0", text="other words")),
        ("/turns", message("0") | {"channel": "elsewhere"}),
        ("/turns", message("0") | {"text": 7, "mistyped": "private"}),
        (f"/leases/{ended}/complete", {"text": "done"}),
        (f"/leases/{ended}/fail", {}),
        (f"/leases/{ended}/start", {}),
        (f"/leases/{running}/emit", {"key": "k", "text": " "}),
        (f"/leases/{NO_SUCH_ID}/start", {}),
        ("/leases/\x7f/start", {}),
        (f"/attempts/{running}/start", {}),
    ]

    alone = [api("POST", path, body) for path, body in calls]
    assert [one.status_code for one in alone] == [200, 409, 404, 422, 200, 409, 409, 422, 404, 404, 404]
    assert batch(*calls) == [(one.status_code, one.json()) for one in alone]


def test_it_reaches_nothing_that_its_token_could_not_reach_alone(api, batch, leases):
    (lease,) = leases(1)
    calls = [("/turns", message("new")), (f"/leases/{lease}/complete", {"text": "mine"}), ("/batch", {"calls": []})]

    assert [status for status, _ in batch(*calls, token="other")] == [404] * 3
    assert api("POST", "/batch", {"calls": []}, token="wrong").status_code == 401
    assert [turn.state for turn in Turn.objects.all()] == ["running"]


def test_a_fault_of_ours_in_one_call_costs_no_other_its_answer(batch, leases, monkeypatch):
    first, second = leases(2)
    monkeypatch.setitem(VIEWS, "/leases/{id}/fail", None)

    assert [status for status, _ in batch((f"/leases/{first}/fail", {}), (f"/leases/{second}/complete", {}))] == [
        500,
        200,
    ]


def test_its_calls_share_their_statements(batch, leases):
    def statements(ids):
        with CaptureQueriesContext(connection) as made:
            for action, body in (("start", {}), ("complete", {"text": "done"})):
                assert {status for status, _ in batch(*((f"/leases/{pk}/{action}", body) for pk in ids))} == {200}
        return len(made)

    assert statements(leases(1)) == statements(leases(12))
    assert len(deliver()) == 13


def test_it_holds_250_calls_at_most(api):
    assert api("POST", "/batch", {"calls": [{"path": "/turns"}] * 251}).status_code == 422


def test_the_client_knows_what_it_can_carry():
    assert all(can_carry(path.format(id=NO_SUCH_ID), b"{}") for path in VIEWS)
