"""The admin tells an operator what happened, and shows no content."""

import re
from html import unescape

import pytest
from django.core.cache import cache

from outbox.ids import fingerprint
from outbox.models import DeliveryRecord
from raven_reliability.admin.base import ReadOnlyAdmin
from raven_reliability.admin.charts import chart
from tests.factories import TurnFactory
from tests.harness.files import store
from tests.harness.operators import DELIVERIES, TURNS
from tests.harness.steps import claim, complete, deliver, report, sends
from tests.outbox.moves import queue
from turns.models import Lease, Turn

pytestmark = pytest.mark.django_db

STATES = {
    TURNS: ["", "accepted", "running", "question", "interrupted", "completed", "failed", "cancelled"],
    DELIVERIES: ["", "open", "pending", "delivered", "failed", "cancelled"],
}


@pytest.fixture(autouse=True)
def _no_old_charts():
    cache.clear()


def answered(outcome="sent", details=None, **fields):
    turn = TurnFactory(**fields)
    complete(*claim(), "canary reply")
    report(*sends(), outcome, **details or {})
    return turn


def test_files_are_shown_only_as_counts_and_sizes(admin_client):
    file = store(b"canary" * 512, "canary.png", "image/canary")
    turn = answered(attachments=[file, {"name": "canary.pdf", "missing": "too_large"}])

    front, page = (admin_client.get(path, follow=True).text for path in ("/admin/", f"{TURNS}{turn.id}/change/"))

    assert ("3 KiB" in front, "2 attachments, 3 KiB stored, 1 missing" in page) == (True, True)
    assert ("canary" in front + page, file["id"] in page) == (False, False)


def listed(client, path):
    return [row.pk for row in client.get(path, follow=True).context["cl"].result_list]


def crawl(client):
    """Every page of ours that links lead to, with one filter at a time."""
    pages, paths = {}, ["/admin/"]
    while paths:
        if (path := paths.pop()) not in pages:
            response = client.get(path)
            assert response.status_code == 200, path
            pages[path] = response.text
            links = map(unescape, re.findall(r'href="(/admin/(?:turns|outbox)/[^"]*|\?[^"&]*)"', response.text))
            paths += [path.partition("?")[0] + link if link[0] == "?" else link for link in links]
    return pages


def test_no_page_shows_content(admin_client):
    private = {"text": "canary text", "sender": "canary-sender", "origin": "canary", "context": {"a": "canary-a"}}
    receipt = {"chat": "canary-chat", "quoted": "canary text", "near": "CANARY REPLY", "canary": 1}
    turn = answered(details={"receipt": receipt}, conversation="canary-chat", message_id="canary-id", **private)
    answered("rejected", {"code": "http_410"}, attachments=[{"url": "http://canary.example/"}], **private)
    Turn.objects.update(handle={"session": "canary"})

    pages = crawl(admin_client)

    assert [path for path, page in pages.items() if "canary" in (path + page).lower()] == []
    for shown in (fingerprint("canary-sender"), fingerprint("canary-id"), "11 characters"):
        assert shown in pages[f"{TURNS}{turn.id}/change/"]


def receipt_shown(client, turn):
    events = client.get(f"{TURNS}{turn.id}/change/").context["events"]
    return next(event.detail for event in events if event.state == "sent")


@pytest.mark.parametrize("receipt", ["15550100", 15550100, {"15550100": None}, [{"to": "15550100"}], 0])
def test_a_receipt_is_shown_as_its_size_and_a_keyed_fingerprint(admin_client, settings, receipt):
    turn = answered(details={"receipt": receipt}, sender="+15550100")

    shown = receipt_shown(admin_client, turn)

    assert re.fullmatch(r"Receipt of \d+ bytes?, fingerprint [0-9a-f]{8}", shown)
    assert receipt_shown(admin_client, answered(details={"receipt": receipt})) == shown
    assert receipt_shown(admin_client, answered(details={"receipt": [receipt]}))[-8:] != shown[-8:]
    settings.SECRET_KEY_FALLBACKS, settings.SECRET_KEY = [settings.SECRET_KEY], "another key"
    assert receipt_shown(admin_client, turn) != shown


def test_the_id_that_a_channel_vouches_for_is_shown_while_it_is_configured(admin_client, settings, monkeypatch):
    monkeypatch.setattr(type(settings.CHANNELS["shop"]), "public_receipt", lambda _, receipt: receipt["ts"])
    turn = answered(details={"receipt": {"ts": "1700.5", "chat": "canary"}})

    assert receipt_shown(admin_client, turn) == "Receipt 1700.5"
    settings.CHANNELS = {}
    assert receipt_shown(admin_client, turn).startswith("Receipt of 31 bytes")


def test_markup_in_a_code_stays_text(admin_client):
    markup = "<img src=x>"
    answered("rejected", {"code": "http_410"})
    DeliveryRecord.objects.update(code=markup)
    Lease.objects.update(code=markup, holder=markup)

    pages = "".join(crawl(admin_client).values())

    assert markup not in pages
    assert "&lt;img src=x&gt;" in pages


@pytest.mark.parametrize("path", [TURNS, DELIVERIES])
@pytest.mark.parametrize("query", ["text__startswith=c", "sender=a", "context__a=b", "o=1", "_facets=1", "id=%00"])
def test_a_url_cannot_filter_or_order_on_content(admin_client, path, query):
    assert admin_client.get(f"{path}?{query}").status_code == 400
    assert admin_client.get(f"{path}act/{'retry' if path == TURNS else 'redeliver'}/?{query}").status_code == 400


def test_each_state_lists_its_own_rows(admin_client):
    done, failed = answered(), answered("rejected", {"code": "http_410"})
    running = TurnFactory()
    claim()
    waiting, pending = TurnFactory(), queue(conversation="c2")

    assert listed(admin_client, f"{TURNS}?state=completed") == [failed.id, done.id]
    assert listed(admin_client, f"{TURNS}?state=running&channel=shop") == [running.id]
    assert listed(admin_client, f"{TURNS}?state__exact=accepted") == [waiting.id]
    assert listed(admin_client, f"{DELIVERIES}?state=open") == [waiting.delivery_id, running.delivery_id]
    assert listed(admin_client, f"{DELIVERIES}?state=pending") == [pending.id]
    assert listed(admin_client, f"{DELIVERIES}?state=failed&code=http_410") == [failed.delivery_id]


def test_pages_of_a_list_miss_no_row(admin_client):
    ids = [TurnFactory().id for _ in range(51)]

    assert listed(admin_client, TURNS) + listed(admin_client, f"{TURNS}?p=2") == ids[::-1]


@pytest.mark.parametrize(("path", "done"), [(TURNS, "completed"), (DELIVERIES, "delivered")])
def test_pages_of_a_channel_miss_no_row_whichever_agents_it_has_had(admin_client, agent, monkeypatch, path, done):
    agent()
    monkeypatch.setattr(ReadOnlyAdmin, "list_per_page", 2)
    former, proactive = answered(), queue()
    deliver()
    Turn.objects.update(agent="former")
    latest, waiting, _ = answered(), TurnFactory(), TurnFactory(channel="other")
    rows = [turn.id if path == TURNS else turn.delivery_id for turn in (waiting, latest, former)]
    rows[2:2] = [proactive.id] * (path == DELIVERIES)

    def pages(query):
        return [pk for number in (1, 2, 3) for pk in listed(admin_client, f"{path}?{query}&p={number}")]

    assert (pages("channel=shop"), pages(f"channel=shop&state={done}"), pages("channel=none")) == (rows, rows[1:], [])
    if path == TURNS:
        assert (pages("agent=former"), pages("agent=assistant&channel=shop")) == ([former.id], rows[:2])


def test_a_turns_page_is_one_timeline(admin_client, clock):
    turn = answered("retry", {"code": "http_429", "retry_after": 30})

    events = admin_client.get(f"{TURNS}{turn.id}/change/").context["events"]

    assert [(event.title.split()[0], event.state, event.code) for event in events] == [
        ("Accepted", "", ""),
        ("Run", "", ""),
        ("Run", "", ""),
        ("Lease", "completed", ""),
        ("Turn", "completed", ""),
        ("Queued", "", ""),
        ("Attempt", "retry", "http_429"),
        ("Next", "", "http_429"),
    ]


def test_the_chart_shows_reply_time_and_is_not_read_again_on_a_refresh(clock, django_assert_num_queries):
    TurnFactory()
    clock.advance(4)
    complete(*claim())
    deliver()

    drawn = chart("Last hour", clock.now(), 60, 60)

    assert [bar["label"] for bar in drawn["bars"]] == ["00:00: 1 turn, replied to in 4 s"]
    with django_assert_num_queries(0):
        assert chart("Last hour", clock.now(), 60, 60) == drawn
