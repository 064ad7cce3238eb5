"""Operators see states and can retry or cancel, but read no content."""

import pytest
from django.contrib.auth.models import Permission, User

from tests.factories import TurnFactory
from tests.harness.steps import claim, complete, fresh

pytestmark = pytest.mark.django_db


def act(client, action, turn):
    return client.post("/admin/turns/turn/", {"action": action, "_selected_action": [turn.id]}, follow=True)


def test_no_page_shows_content(admin_client):
    turn = TurnFactory(text="canary", sender="canary", conversation="canary", context={"a": "canary"})
    complete(*claim(), "canary")

    for path in ("turns/turn/", f"turns/turn/{turn.id}/change/", f"outbox/deliveryrecord/{turn.delivery_id}/change/"):
        page = admin_client.get(f"/admin/{path}").text
        assert turn.id in page
        assert "canary" not in page
    assert admin_client.get("/admin/turns/turn/?text__startswith=c").status_code == 400


def test_an_operator_cancels_and_retries(admin_client):
    turn = TurnFactory()

    assert "Cancelled 1" in act(admin_client, "cancel", turn).text
    assert "Retried 1" in act(admin_client, "retry", turn).text
    assert (fresh(turn).state, fresh(turn).runs) == ("accepted", 2)


def test_a_viewer_cannot_act(client):
    viewer = User.objects.create(username="viewer", is_staff=True)
    viewer.user_permissions.add(Permission.objects.get(codename="view_turn"))
    client.force_login(viewer)
    turn = TurnFactory()

    act(client, "cancel", turn)

    assert fresh(turn).state == "accepted"
