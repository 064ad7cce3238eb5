"""An action is confirmed, permitted, logged and reported. Nothing else changes a row."""

import pytest
from django.contrib.admin.models import LogEntry
from django.contrib.auth.models import Permission, User
from django.core.cache import caches
from django.test import Client

from outbox.models import Channel
from outbox.operations import bulk
from raven_reliability.admin import actions
from raven_reliability.admin.buttons import BUTTONS
from tests.factories import TurnFactory
from tests.harness.operators import DELIVERIES, TURNS, agree, member
from tests.harness.steps import claim, fresh, report, sends
from tests.outbox.moves import queue
from turns.models import Turn
from turns.operations.retry_and_cancel import cancel_turn
from turns.runners.base import Failure
from turns.runs.results import finish

pytestmark = pytest.mark.django_db


@pytest.fixture
def operator():
    return member("operator")


def test_an_action_on_a_selection_waits_for_confirmation_and_is_logged(operator):
    turn, waiting = TurnFactory(), TurnFactory()
    cancel_turn(turn.id, 1)

    page = operator.post(TURNS, {"action": "retry", "index": 0, "_selected_action": [turn.id, waiting.id]})

    assert "Retry 1 turn?" in page.text
    assert "Side effects may repeat" in page.text
    assert fresh(turn).state == "cancelled"
    assert "Retried 1 turn; skipped 1 in another state." in agree(operator, page).text
    assert (fresh(turn).state, fresh(turn).runs) == ("accepted", 2)
    assert "Retried by operator" in operator.get(f"{TURNS}{turn.id}/change/").text


def test_a_whole_filter_is_acted_on_only_as_it_was_confirmed(operator):
    first, second = TurnFactory(), TurnFactory()
    page = operator.get(f"{TURNS}act/cancel/?state=accepted")
    late = TurnFactory()
    cancel_turn(second.id, 1)

    assert "Cancel 2 turns?" in page.text
    assert "Cancelled 1 turn; skipped 1 because it is now cancelled" in agree(operator, page).text
    assert (fresh(first).state, fresh(late).state) == ("cancelled", "accepted")
    assert [entry.object_id for entry in LogEntry.objects.all()] == [first.id]


def test_a_broad_retry_leaves_cancelled_turns_alone_unless_they_are_asked_for(operator):
    failed = TurnFactory()
    finish([(claim()[0].lease_id, Failure("agent_error"))])
    stopped = TurnFactory()
    cancel_turn(stopped.id, 1)
    across = {"action": "retry", "index": 0, "select_across": 1, "_selected_action": failed.id}

    assert [target.key for target in operator.post(TURNS, across).context["sample"]] == [failed.id]
    assert stopped.id in operator.get(f"{TURNS}act/retry/?state=cancelled").text
    page = operator.get(f"{TURNS}act/retry/?channel=shop")
    assert "Retried 1 turn; skipped 1 that someone cancelled on purpose." in agree(operator, page).text
    assert (fresh(failed).state, fresh(stopped).state) == ("accepted", "cancelled")


def test_confirming_twice_runs_a_turn_again_only_once(operator):
    turn = TurnFactory()
    cancel_turn(turn.id, 1)
    page = operator.get(f"{TURNS}act/retry/?id={turn.id}")
    agree(operator, page)
    cancel_turn(turn.id, 2)

    assert "it was done once" in agree(operator, page).text
    assert (fresh(turn).state, fresh(turn).runs) == ("cancelled", 2)


def test_a_long_action_goes_on_in_slices_up_to_its_ceiling(operator, monkeypatch):
    monkeypatch.setattr(actions, "SLICE_SECONDS", 0)
    monkeypatch.setattr(bulk, "ROWS_PER_COMMIT", 1)
    monkeypatch.setattr(actions, "MOST_ROWS", 3)
    turns = TurnFactory.create_batch(4)

    page = operator.post(TURNS, {"action": "cancel", "index": 0, "select_across": 1, "_selected_action": turns[0].id})

    assert "1 more match" in page.text
    for expected in ("2 to go", "1 to go", "Cancelled 3 turns."):
        page = agree(operator, page)
        assert expected in page.text
    assert Turn.objects.get(state="accepted") == turns[0]


def test_a_failed_delivery_is_withdrawn_and_redelivered(operator):
    delivery = queue()
    report(*sends(), "rejected", code="http_410")

    for name, state in (("withdraw", "cancelled"), ("redeliver", "pending")):
        agree(operator, operator.get(f"{DELIVERIES}act/{name}/?id={delivery.id}"))
        assert fresh(delivery).state == state


def test_a_channel_is_paused_and_resumed_from_the_front_page(operator):
    TurnFactory()

    for paused in (True, False):
        [(_, href)] = operator.get("/admin/").context["channels"][0]["button"]
        assert ("shop is paused" in agree(operator, operator.get(href)).text) == paused
    assert "Resumed by operator" in operator.get(f"/admin/outbox/channel/{Channel.objects.get().pk}/change/").text


def test_a_confirmation_serves_only_its_own_action_and_user(operator, admin_client):
    turn = TurnFactory()
    page = operator.get(f"{TURNS}act/cancel/?id={turn.id}")

    assert "no longer valid" in agree(admin_client, page).text
    assert "no longer valid" in operator.post(f"{TURNS}act/retry/", {"job": page.context["job"]}, follow=True).text
    assert fresh(turn).state == "accepted"


@pytest.mark.parametrize("name", BUTTONS)
def test_each_action_needs_its_own_permission(name):
    viewer, button = member("viewer"), BUTTONS[name]
    assert viewer.post(button.url()).status_code == 403

    User.objects.get().user_permissions.add(Permission.objects.get(codename=button.permission.partition(".")[2]))

    assert [each for each in BUTTONS.values() if viewer.get(each.url()).status_code == 200] == [button]


def test_staff_without_the_view_permission_see_nothing():
    client, turn = member(), TurnFactory()

    for path in ("/admin/", TURNS, f"{TURNS}?q=a", f"{TURNS}{turn.id}/change/", DELIVERIES, "/admin/outbox/channel/"):
        assert client.get(path).status_code == 403


def test_not_even_a_superuser_edits_or_deletes_by_hand(admin_client):
    turn = TurnFactory()

    for path, pk in ((TURNS, turn.id), (DELIVERIES, turn.delivery_id)):
        for view in ("add/", f"{pk}/change/", f"{pk}/delete/"):
            assert admin_client.post(path + view, {"post": "yes"}).status_code == 403
    assert admin_client.get("/admin/django_q/schedule/").status_code == 404


def test_guessing_is_throttled_but_locks_out_no_known_browser():
    def log_in(client, password, name="viewer"):
        return client.post("/admin/login/", {"username": name, "password": password}).status_code

    caches["logins"].clear()
    User.objects.create_user("viewer", password="right", is_staff=True)
    known, stranger = Client(), Client()
    assert log_in(known, "right") == 302
    known.post("/admin/logout/")

    assert [log_in(stranger, "wrong") for _ in range(6)] == [200] * 5 + [429]
    assert log_in(stranger, "right", " ｖiewer") == 429
    assert [log_in(stranger, "wrong", f"name{number}") for number in range(30)][-1] == 429
    assert log_in(known, "right") == 302
