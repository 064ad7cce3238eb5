"""Each of Raven's adapters, with its own SDK, against a platform that answers as it is told. No gateway runs."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from raven_reliability.bridge.internals.adapters import TRAITS
from tests.harness.service import ROOT

pytestmark = pytest.mark.raven

TEXT = "secret-words"
WITH_FILES = [name for name, traits in TRAITS.items() if traits.sends_files]
OVER_HTTP = [*WITH_FILES, "qq", "mochat"]
HEARD = {"wecom": ["1", "2"], "qq": ["1", "2"]}  # these must have heard from a chat to know its route
REFUSALS = {
    "telegram": [403, {"ok": False, "description": "Forbidden"}],
    "weixin": [200, {"ret": -3}],
    "slack": [200, {"ok": False, "error": "channel_not_found"}],
    "discord": [403, {"code": 50001}],
    "dingtalk": [400, {"code": "invalidParameter"}],
    "feishu": [400, {"code": 230002}],
    "qq": [400, {"code": 40034, "message": TEXT}],
    "matrix": [403, {"errcode": "M_FORBIDDEN", "error": TEXT}],
    "mochat": [200, {"code": 404, "message": TEXT}],
    "wecom": {"errcode": 40008, "errmsg": TEXT},
    "whatsapp": {"type": "error", "error": "Error: forbidden"},
    "email": f"554 {TEXT}",
}
UPLOADS = {
    "telegram": "/sendDocument",
    "weixin": "/upload",
    "slack": "/upload/v1",
    "discord": "files[0]",
    "dingtalk": "/media/upload",
    "feishu": "/im/v1/files",
    "matrix": "/upload",
}


@pytest.fixture(scope="module")
def bench(tmp_path_factory):
    folder = tmp_path_factory.mktemp("adapters")
    env = {"HOME": str(folder), "PYTHONPATH": str(ROOT), "LITELLM_LOCAL_MODEL_COST_MAP": "True", "RAVEN_TRACING": "0"}
    command = [os.environ["RAVEN_PYTHON"], Path(__file__).with_name("bench.py")]
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "cwd": folder, "env": env}
    with subprocess.Popen(command, **options) as process:

        def run(adapter, script=None, sends=({"text": TEXT},), **case):
            case = {"adapter": adapter, "script": script or {}, "sends": sends, "heard": HEARD.get(adapter, ())} | case
            print(json.dumps(case), file=process.stdin, flush=True)
            return Result(json.loads(process.stdout.readline()))

        yield run
        process.kill()


class Result:
    def __init__(self, result):
        assert "crash" not in result, result["crash"]
        assert TEXT not in str(result["outcomes"])
        self.outcomes, self.requests = result["outcomes"], result["requests"]
        self.kinds = [one["outcome"] for one in self.outcomes]
        self.ending = " ".join(filter(None, map(self.outcomes[0].get, ("outcome", "code", "scope"))))

    def count(self, words=TEXT):
        return sum(words in request for request in self.requests)


@pytest.fixture
def file(tmp_path):
    (path := tmp_path / "figures.txt").write_text("1 2 3")
    return [{"file": str(path)}]


@pytest.mark.parametrize("adapter", TRAITS)
def test_of_two_sends_at_once_only_the_refused_one_fails(bench, adapter):
    result = bench(adapter, {TEXT: [REFUSALS[adapter]]}, [{"text": TEXT}, {"chat": "2", "text": "other-words"}])
    assert (result.kinds, result.count(), result.count("other-words")) == (["rejected", "sent"], 1, 1)


@pytest.mark.parametrize("adapter", TRAITS)
def test_a_platform_that_is_down_holds_the_channel(bench, adapter):
    assert bench(adapter, down=True).ending in ("blocked unreachable", "blocked not_connected")


@pytest.mark.parametrize("adapter", [name for name in TRAITS if name != "matrix"])
def test_a_lost_answer_is_unknown_and_the_adapter_repeats_nothing(bench, adapter):
    seconds = 1 if adapter in ("wecom", "whatsapp") else 30
    result = bench(adapter, {TEXT: ["drop"]}, [{"text": TEXT, "seconds": seconds}])
    assert (result.kinds, result.count()) == (["unknown"], 1)


@pytest.mark.parametrize("adapter", OVER_HTTP)
@pytest.mark.parametrize(("status", "kind"), [(401, "blocked"), (429, "retry"), (502, "unknown")])
def test_a_status_decides_the_outcome(bench, adapter, status, kind):
    body = {"ok": False, "description": "No", "parameters": {"retry_after": 7}} if status == 429 else {}
    result = bench(adapter, {TEXT: [[status, body, {"Retry-After": "7"}]]})
    assert (result.kinds, result.count()) == ([kind], 1)
    assert result.outcomes[0]["retry_after"] == (7 if status == 429 else None)


@pytest.mark.parametrize(
    ("adapter", "request_with", "answer", "ending"),
    [
        ("weixin", TEXT, [200, {"ret": -2}], "blocked ret_-2 conversation"),
        ("weixin", TEXT, [200, {"ret": -1}], "retry ret_-1"),
        ("weixin", TEXT, [200, {"errcode": -14}], "blocked session_expired"),
        ("weixin", TEXT, [403, {}], "blocked http_403"),
        ("slack", TEXT, [200, {"ok": False, "error": "invalid_auth"}], "blocked invalid_auth"),
        ("slack", TEXT, [200, {"ok": False, "error": "missing_scope"}], "blocked missing_scope"),
        ("slack", TEXT, [200, {"ok": False, "error": "internal_error"}], "unknown internal_error"),
        ("slack", TEXT, [200, {"ok": False, "error": f"cannot post {TEXT}"}], "rejected refused"),
        ("slack", TEXT, [200, "A proxy's page"], "unknown unreadable_answer"),
        ("dingtalk", "/accessToken", [400, {"code": "invalidClientIdOrSecret"}], "blocked invalidClientIdOrSecret"),
        ("dingtalk", "/accessToken", [200, {}], "blocked no_token"),
        ("dingtalk", "/accessToken", [503, {}], "retry http_503"),
        ("dingtalk", TEXT, [200, {"errcode": 300001}], "rejected errcode_300001"),
        ("dingtalk", TEXT, [200, {"flowControlledStaffIdList": ["1"]}], "retry flowControlledStaffIdList"),
        ("feishu", "/auth/", [200, {"code": 10014}], "blocked code_10014"),
        ("feishu", TEXT, [400, {"code": 230020}], "retry code_230020"),
        ("qq", TEXT, [202, {"code": 304023}], "sent"),
        ("matrix", TEXT, [200, {}], "unknown unreadable_answer"),
        ("mochat", TEXT, [200, {"code": 500}], "unknown http_500"),
        ("wecom", TEXT, {"errcode": 45009}, "retry errcode_45009"),
        ("wecom", TEXT, {"errcode": 846609}, "blocked not_connected"),
        ("whatsapp", TEXT, {"type": "error", "error": "Error: Not connected"}, "blocked not_connected"),
        ("whatsapp", TEXT, {"type": "error", "error": "Error: Timed Out"}, "unknown bridge_error"),
        ("email", "AUTH PLAIN", "535 no", "blocked smtp_535"),
        ("email", "mail ", "553 not your address", "blocked smtp_553"),
        ("email", "mail ", "552 too large", "rejected smtp_552"),
        ("email", "rcpt ", "450 later", "retry smtp_450"),
        ("email", "rcpt ", "550 nobody", "rejected smtp_550"),
    ],
)
def test_a_platforms_own_errors_are_understood(bench, adapter, request_with, answer, ending):
    assert bench(adapter, {request_with: [answer]}).ending == ending


@pytest.mark.parametrize("adapter", ["qq", "wecom", "discord", "slack"])
def test_an_adapters_own_timeout_is_unknown(bench, adapter):
    assert bench(adapter, {TEXT: ["slow"]}, hasty=True).ending == "unknown timeout"


@pytest.mark.parametrize("answer", ["drop", [429, {}], [500, {}]])
@pytest.mark.parametrize("adapter", ["weixin", "matrix"])
def test_a_typing_indicator_that_fails_is_no_failure(bench, adapter, answer):
    result = bench(adapter, {"typing": [answer] * 50})
    assert (result.ending, result.count(), result.count("typing") > 0) == ("sent", 1, True)


def test_a_fallback_or_a_safe_repeat_that_succeeds_is_sent(bench, tmp_path):
    (path := tmp_path / "chart.png").write_text("pixels")
    picture = [{"file": str(path)}]
    dingtalk = bench("dingtalk", {"sampleImageMsg": [REFUSALS["dingtalk"]]}, picture)
    assert (dingtalk.ending, dingtalk.count("sampleFile")) == ("sent", 1)
    telegram = bench("telegram", {"/sendPhoto": [[400, {"ok": False, "description": "Too wide"}]]}, picture)
    assert (telegram.ending, telegram.count("/sendDocument")) == ("sent", 1)
    matrix = bench("matrix", {TEXT: ["drop"] * 3})
    assert (matrix.ending, matrix.count(), len({one for one in matrix.requests if TEXT in one})) == ("sent", 4, 1)


def test_a_message_that_is_partly_in_the_chat_is_not_repeated_unmarked(bench):
    tables = "\n\nand\n\n".join(f"| {name} | b |\n|---|---|\n| 1 | 2 |" for name in ("first", "second"))
    result = bench("feishu", {"second": [[400, {"code": 230020}]]}, [{"text": tables}])
    assert (result.ending, result.count("/im/v1/messages")) == ("unknown code_230020", 2)


def test_a_late_error_from_whatsapp_is_not_taken_for_the_next_sends(bench):
    sends = [{"text": TEXT, "seconds": 0.1}, {"chat": "2", "text": "other-words"}]
    result = bench("whatsapp", {TEXT: ["slow"], "other-words": [REFUSALS["whatsapp"]]}, sends)
    assert result.kinds == ["unknown", "rejected"]


@pytest.mark.parametrize("adapter", WITH_FILES)
def test_an_upload_that_outlasts_the_adapters_time_limit_arrives_once(bench, adapter, file):
    script = {UPLOADS[adapter]: ["slow"]}
    result = bench(adapter, script, file, hasty=True)
    assert (result.ending, result.count(UPLOADS[adapter]), result.count("figures.txt") > 0) == ("sent", 1, True)
    assert not result.count("ailed")  # as in each adapter's own notice


@pytest.mark.parametrize("adapter", WITH_FILES)
def test_a_refused_upload_is_rejected_so_that_the_service_names_it(bench, adapter, file):
    result = bench(adapter, {UPLOADS[adapter]: [[413, {"description": "Request Entity Too Large"}]]}, file)
    assert (result.kinds, result.count(UPLOADS[adapter]), result.count("ailed")) == (["rejected"], 1, 0)


@pytest.mark.parametrize("adapter", [name for name in TRAITS if name not in WITH_FILES])
def test_so_is_a_file_for_an_adapter_that_sends_none(bench, adapter, file):
    result = bench(adapter, sends=file)
    assert (result.ending, result.requests) == ("rejected unsupported", [])


def test_so_is_a_file_that_the_adapter_itself_gives_up_on(bench, file):
    assert bench("matrix", sends=file, config={"max_media_bytes": 1}).ending == "rejected not_sent"
    assert bench("weixin", {"/getuploadurl": [[200, {}]]}, file).ending == "rejected not_sent"
    no_scope = [200, {"ok": False, "error": "missing_scope"}]
    assert bench("slack", {"/files.getUpload": [no_scope]}, file).ending == "rejected missing_scope"
    os.truncate(file[0]["file"], 21 * 2**20)
    assert bench("discord", sends=file).ending == "rejected not_sent"
    os.unlink(file[0]["file"])
    assert bench("feishu", sends=file).ending == "rejected unreadable"


@pytest.mark.parametrize(
    ("adapter", "chat", "route"),
    [("wecom", "1", "request-1"), ("qq", "1", "/groups/1/"), ("email", "a@here", "In-Reply-To: <first@here>")],
)
def test_a_reply_finds_its_way_after_a_restart(bench, adapter, chat, route):
    result = bench(adapter, sends=[{"chat": chat, "text": TEXT}], heard=[chat], restart=True)
    assert (result.ending, result.count(route)) == ("sent", 1)


def test_a_chat_whose_route_is_lost_is_held_until_it_writes(bench):
    assert bench("wecom", heard=[]).ending == "blocked no_frame conversation"
    stale = bench("wecom", {TEXT: [{"errcode": 846605}]}, heard=["1"], restart=True)
    assert stale.ending == "blocked errcode_846605 conversation"
    assert bench("qq", {"/users/1/": [REFUSALS["qq"]]}, heard=[]).ending == "blocked code_40034 conversation"
    assert bench("qq", heard=[]).ending == "sent"


def test_a_mail_that_raven_is_told_not_to_answer_is_not_delivered(bench):
    case = {"heard": ["a@here"], "restart": True, "config": {"auto_reply_enabled": False}}
    result = bench("email", sends=[{"chat": "a@here", "text": TEXT}], **case)
    assert (result.ending, result.requests) == ("rejected auto_reply_off", [])
