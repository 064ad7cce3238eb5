"""The bridge's own logic, with a real service and no Raven."""

import tomllib
from types import SimpleNamespace

import httpx
import pytest

from raven_reliability.bridge.host import Place
from raven_reliability.bridge.inbound import REFUSAL
from raven_reliability.bridge.link import Link
from raven_reliability.bridge.names import check_grants, config_lines
from raven_reliability.client import File, Outcome, inbox, worker
from raven_reliability.errors import SetupError
from tests.bridge.gateway import MAX_LENGTHS, Gateway
from tests.harness.waiting import until
from turns.notices import Notices

CONFIG = config_lines("raven", MAX_LENGTHS)
TOKEN = tomllib.loads(CONFIG)["clients"]["raven"]["token"]
NOTICES = Notices()


@pytest.fixture
def service(make_service):
    return make_service(CONFIG).start()


@pytest.fixture
def start(service):
    gateways = []

    def start():
        gateways.append(Gateway(service, TOKEN))
        return gateways[-1]

    yield start
    for gateway in gateways:
        gateway.crash()


def hears(gateway, chat, text):
    """Chunks are joined, since the channels here take only 100 characters."""
    until(lambda: text in "".join(gateway.sent[chat]), what=f"{text!r} in {chat}")


def test_what_a_turn_says_and_what_cron_says_arrive_in_order_and_in_size(start, tmp_path):
    gateway = start()
    gateway.connected.remove("telegram")
    gateway.hear("waits", "hello", adapter="telegram").result()
    for _ in range(2):
        gateway.hear("once", "say", "same-id", unserialisable=object()).result()
    gateway.hear("long", "word " * 60).result()
    gateway.hear("fails", "fail").result()
    gateway.hear("huge", "x" * 2**21).result()
    (tmp_path / "c.png").write_text("c")
    gateway.call(gateway.link.announce(Place("weixin", "cron"), "Reminder", [str(tmp_path / "c.png")])).result()

    until(lambda: gateway.sent["once"] == ["a.png=a", "b.png=b", "early", "say"])
    until(lambda: gateway.sent["cron"] == ["c.png=c", "Reminder"])
    hears(gateway, "long", "word " * 60)
    hears(gateway, "fails", NOTICES.failure("model_error"))
    hears(gateway, "huge", REFUSAL)
    assert max(map(len, gateway.sent["long"])) <= 100
    assert (gateway.began.count("say"), gateway.sent["waits"]) == (1, [])
    gateway.connected.add("telegram")
    hears(gateway, "waits", "hello")


def test_a_file_outlives_its_path_and_a_slow_upload_arrives_once(start, tmp_path):
    gateway = start()
    gateway.upload_seconds = 18
    gateway.connected.remove("telegram")
    (path := tmp_path / "slow.txt").write_text("figures")
    gateway.call(gateway.link.announce(Place("telegram", "cron"), "After", [str(path)])).result()
    path.unlink()
    gateway.connected.add("telegram")
    gateway.call(gateway.link.announce(Place("weixin", "lost"), "Still", [str(path)])).result()
    stored = [File(b"in", "given.txt")]
    gateway.call(gateway.link.client.accept("raven-weixin", "reads", "m", "read", attachments=stored)).result()

    until(lambda: "After" in gateway.sent["cron"], 60)
    assert gateway.sent["cron"] == ["slow.txt=figures", "After"]
    assert gateway.sent["lost"] == [NOTICES.about_file("file_not_sent", "slow.txt", "unreadable"), "Still"]
    assert gateway.sent["reads"] == ["read / given.txt=in"]
    assert [path for path in gateway.paths if path.parent.exists()] == []


def test_a_path_is_opened_only_if_it_was_queued_before_the_upgrade(start, service, tmp_path):
    def queue(chat, name):
        message = {"channel": "raven-weixin", "conversation": chat, "key": chat, "text": ""}
        message["attachments"] = [{"path": str(tmp_path / name)}]  # as release 0.1.0 queued a file
        headers = {"Authorization": f"Bearer {TOKEN}"}
        httpx.post(f"{service.url}/api/v1/deliveries", json=message, headers=headers).raise_for_status()

    (tmp_path / "a.txt").write_text("private")
    queue("old", "a.txt")
    queue("gone", "b.txt")
    first = start()
    until(lambda: first.sent["old"] and first.sent["gone"])
    assert (first.sent["old"], first.sent["gone"]) == (["a.txt=private"], ["I could not send the file b.txt."])
    first._loop.call_soon_threadsafe(first.link.leave)
    until(first.has_left)

    queue("new", "a.txt")
    second = start()
    until(lambda: second.sent["new"])
    assert (second.sent["new"], second.paths) == (["I could not send the file a.txt."], [])


def test_a_crash_is_unseen_before_a_tool_and_reported_after_one(start, service):
    first = start()
    for chat, text in {"before": "think tool", "after": "tool think", "asked": "ask"}.items():
        first.hear(chat, text).result()
    until(lambda: len(first.began) == 3 and first.effects and first.sent["asked"])
    until(lambda: service.rows("SELECT count(ended_at) FROM turns_step") == [(1,)])
    until(lambda: service.rows("SELECT count(*) FROM outbox_attempt WHERE closed_at IS NULL") == [(0,)])

    first.crash()
    second = start()
    second.may_go_on.set()
    second.hear("asked", "hello").result()

    hears(second, "after", "Done: exec.")
    assert "".join(second.sent["after"]).startswith("“tool think”: I was interrupted")
    hears(second, "asked", "hello")
    assert "".join(second.sent["asked"]).replace(" ", "") == f"{NOTICES.question_lost}hello".replace(" ", "")
    until(lambda: second.sent["before"] == ["think tool"])
    assert (first.effects, second.effects) == (["tool think"], ["think tool"])


def test_nobody_notices_a_restart_of_the_service(start, service):
    gateway = start()
    gateway.hear("running", "tool think").result()
    gateway.hear("asked", "ask tool").result()
    until(lambda: gateway.effects and gateway.sent["asked"])
    until(lambda: service.rows("SELECT count(*) FROM outbox_attempt WHERE closed_at IS NULL") == [(0,)])

    service.kill()
    for chat, text in [("meanwhile", "one"), ("asked", "yes")]:
        gateway.hear(chat, text).result()
    gateway.may_go_on.set()
    service.start()

    expected = {"running": ["tool think"], "asked": ["Sure?", "ask tool / yes"], "meanwhile": ["one"]}
    until(lambda: gateway.sent == expected)
    assert gateway.effects == ["tool think", "ask tool"]


def test_what_comes_while_the_service_is_down_outlives_the_gateway(start, service):
    first = start()
    service.kill()
    first.hear("chat", "one").result()
    first.hear("chat", "/help").result()
    first.call(first.link.announce(Place("weixin", "cron"), "Reminder", [])).result()
    first.crash()

    second = start()
    service.start()

    hears(second, "chat", "/retry")
    assert second.began == ["one", "/help"]
    until(lambda: second.sent["cron"] == ["Reminder"])
    until(lambda: not any((second.folder / "raven").iterdir()))


def test_stop_needs_no_service(start, service):
    gateway = start()
    gateway.hear("chat", "tool think tool").result()
    until(lambda: gateway.effects)
    service.kill()

    gateway.hear("chat", "wait").result()
    gateway.hear("chat", "/stop").result()

    until(lambda: gateway.stopped)
    gateway.may_go_on.set()
    service.start()
    hears(gateway, "chat", "Stopped.")
    assert (len(gateway.effects), "could not finish" in "".join(gateway.sent["chat"])) == (1, False)
    ((chat, request, note),) = gateway.history
    assert (chat, request, note.endswith("It returned: paid")) == ("chat", "tool think tool", True)


def test_a_correction_reaches_the_next_step_even_through_an_outage(start, service):
    gateway = start()
    gateway.hear("chat", "tool think listen").result()
    until(lambda: gateway.effects)
    service.kill()
    gateway.hear("chat", "the other file").result()
    gateway.may_go_on.set()
    service.start()
    until(lambda: gateway.sent["chat"] == ["tool think listen / the other file"])


def test_so_does_one_that_the_service_had_taken_before_it_went_down(start, service, monkeypatch):
    monkeypatch.setattr(inbox, "PATIENCE_SECONDS", 0.01)  # less than the outage
    gateway = start()
    gateway.hear("chat", "tool think listen").result()
    until(lambda: gateway.effects)
    gateway.hear("chat", "the other file").result()
    until(lambda: gateway.link.intake.inward.is_idle)
    service.kill()
    gateway.may_go_on.set()
    service.start()
    assert until(lambda: gateway.sent["chat"]) == ["tool think listen / the other file"]


def test_no_tool_begins_once_the_service_has_refused_it(start, service, monkeypatch):
    monkeypatch.setattr(worker, "BEAT_SECONDS", 60)  # so that no heartbeat is the first to hear of the cancel
    monkeypatch.setattr("raven_reliability.bridge.running.RECORDING_SECONDS", 60)
    gateway = start()
    gateway.hear("chat", "tool think tool").result()
    until(lambda: gateway.effects)
    (turn,) = service.api("GET", "/turns", token=TOKEN).json()["items"]
    service.api("POST", f"/turns/{turn['id']}/cancel", {"runs": 1}, token=TOKEN)

    gateway.may_go_on.set()

    until(lambda: gateway.history or len(gateway.effects) > 1)
    assert (len(gateway.effects), gateway.stopped) == (1, ["tool think tool"])
    assert gateway.history[0][2].count("I called") == 1


def test_stop_says_that_it_has_stopped_background_work(start):
    gateway = start()
    gateway.errands["chat"] = True
    gateway.hear("chat", "/stop").result()
    hears(gateway, "chat", "in the background")
    assert "in the background" not in gateway.sent["chat"][0]  # the service's own answer comes first


def test_a_link_that_breaks_has_left_too(start):
    """Or Raven's shutdown would count as the end of its subagents, and their chats would never be told."""
    gateway = start()
    until(gateway.link.intake.inward.may_send.is_set)
    gateway.crash()
    assert gateway.link.has_left


def test_a_retry_has_the_correction_from_its_start(start, service):
    first = start()
    first.hear("chat", "tool think listen ask").result()
    until(lambda: first.effects)
    first.hear("chat", "other").result()
    first.may_go_on.set()
    until(lambda: first.sent["chat"])
    first.crash()

    second = start()
    hears(second, "chat", "Done: exec.")
    second.hear("chat", "/retry").result()

    assert until(lambda: second.began) == ["tool think listen ask\nother"]


def test_stop_really_stops_and_restart_does_not_loop(start, service):
    gateway = start()
    for chat, text in [("busy", "think tool"), ("asked", "ask tool"), ("other", "ask again")]:
        gateway.hear(chat, text).result()
    until(lambda: gateway.sent["asked"] and gateway.sent["other"] and "think tool" in gateway.began)
    gateway.hear("busy", "queued").result()  # any sooner, and it could be merged into the first

    gateway.hear("busy", "/stop").result()
    gateway.hear("asked", "/stop").result()
    other = service.api("GET", "/turns?conversation=other", token=TOKEN).json()["items"][0]
    service.api("POST", f"/turns/{other['id']}/cancel", {"runs": 1}, token=TOKEN)

    until(lambda: sorted(gateway.stopped) == ["ask again", "ask tool", "think tool"])
    assert (gateway.effects, "queued" in gateway.began) == ([], False)

    gateway.hear("admin", "/restart", "restart-id").result()
    until(gateway.has_left)
    assert gateway.link.restarting
    restarted = start()
    restarted.hear("admin", "/restart", "restart-id").result()
    restarted.hear("admin", "hello").result()
    hears(restarted, "admin", "hello")
    assert not restarted.link.restarting


def test_a_refused_reply_is_held_until_that_person_writes(start, service):
    gateway = start()
    gateway.refusals["held"] = Outcome("blocked", "ret_-2", retry_after=3600, scope="conversation")
    gateway.hear("held", "one").result()
    until(lambda: service.rows("SELECT held_code FROM outbox_conversation") == [("ret_-2",)])
    gateway.hear("free", "hello").result()
    hears(gateway, "free", "hello")

    gateway.refusals.clear()
    gateway.hear("held", "two").result()

    until(lambda: gateway.sent["held"] == ["one", "two"])


@pytest.mark.parametrize(
    ("config", "fault"),
    [
        (CONFIG, None),
        (config_lines("raven", {"weixin": 100}), "no channel raven-telegram"),
        (CONFIG.replace("max_length = 100", ""), "max_length = 100"),
        (CONFIG.replace('kind = "pull"', 'kind = "pull"\nreplay_safe = true', 1), "replay_safe"),
        (CONFIG.replace('agents = ["raven"]', ""), 'agents = \\["raven"\\]'),
    ],
    ids=["as printed", "a channel is missing", "too long", "replay-safe", "no agent"],
)
def test_a_service_that_is_not_set_up_for_the_gateway_is_refused_with_the_fix(config, fault, configure, api):
    token = configure(config).clients["raven"].token[0].reveal()
    answer = api("GET", "/client", token=token)
    assert token not in answer.text

    if fault:
        with pytest.raises(SetupError, match=f"(?s){fault}.*--print-config"):
            check_grants(answer.json(), "raven", MAX_LENGTHS)
    else:
        check_grants(answer.json(), "raven", MAX_LENGTHS)


@pytest.mark.parametrize("restarts", [(False, True), (True, False), (True, False, True)])
def test_a_gateway_that_was_told_to_exit_does_not_restart(restarts, tmp_path):
    link = Link(client=None, agent="raven", host=SimpleNamespace(folder=tmp_path))

    for restart in restarts:
        link.leave(restart=restart)

    assert not link.restarting


def test_a_burst_is_one_turn_but_ravens_own_commands_stay_apart(start):
    gateway = start()
    gateway.hear("chat", "think").result()
    until(lambda: gateway.began)
    for text in ["one", "two", "/new", "three"]:
        gateway.hear("chat", text).result()
    gateway.may_go_on.set()

    until(lambda: gateway.sent["chat"] == ["think", "one\ntwo", "/new", "three"])
