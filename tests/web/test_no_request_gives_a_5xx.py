"""Schemathesis makes requests, valid and not, from the OpenAPI document."""

import json
import os
import subprocess
import sys

from tests.harness.service import TOKEN

EXAMPLES = os.environ.get("API_EXAMPLES", "15")  # for each operation
CONFIG = f"""
[agents]
assistant = {{ kind = "pull" }}
[channels]
shop = {{ kind = "pull", agent = "assistant", max_length = 100 }}
[clients]
test = {{ token = "{TOKEN}", channels = ["shop"], agents = ["assistant"] }}
"""
# Without real names and ids, nearly every request would stop at a 404.
HOOKS = """
import itertools, json, schemathesis

IDS = {{kind: itertools.cycle(ids) for kind, ids in json.loads({ids!r}).items()}}

@schemathesis.hook
def before_call(context, case, kwargs):
    if "id" in (case.path_parameters or ()) and (real := next(IDS[case.path.split("/")[3]])):
        case.path_parameters["id"] = real
    if isinstance(case.body, dict):
        for key, real in {{"channel": "shop", "agent": "assistant"}}.items():
            if isinstance(case.body.get(key), str):
                case.body[key] = real
        if isinstance(case.body.get("wait"), int | float) and 0 < case.body["wait"] <= 30:
            case.body["wait"] = 0
"""


def test_generated_requests_never_break_the_api(make_service, tmp_path):
    service = make_service(CONFIG, lease_seconds=600).start()
    turns = [service.turn(service.say(conversation=str(number))) for number in range(40)]
    leases = service.api("POST", "/leases", {"agent": "assistant", "limit": 30}).json()["items"]
    for lease in leases[:10]:
        service.api("POST", f"/leases/{lease['id']}/complete", {"text": "done"})
    attempts = service.api("POST", "/attempts", {"channel": "shop"}).json()["items"]
    rows = {"turns": turns, "deliveries": [turn["delivery"] for turn in turns], "leases": leases, "attempts": attempts}
    headers = {"Authorization": f"Bearer {TOKEN}"}
    rows["files"] = [service.request("POST", "/api/v1/files", b"bytes", headers).json() for _ in range(5)]
    for lease in leases[25:]:
        service.api("POST", f"/leases/{lease['id']}/ask", {"key": "k", "text": "Sure?"})
        service.api("POST", f"/turns/{lease['turn_id']}/cancel", {"runs": 1})
    rows["stops"] = service.api("POST", "/stops", {"agent": "assistant", "limit": 5}).json()["items"]
    ids = {kind: [None if n % 5 == 4 else row["id"] for n, row in enumerate(some)] for kind, some in rows.items()}
    (tmp_path / "hooks.py").write_text(HOOKS.format(ids=json.dumps(ids)))

    run = subprocess.run(
        [
            *[sys.executable, "-m", "schemathesis.cli", "run", f"{service.url}/api/v1/openapi.json"],
            *["--header", f"Authorization: Bearer {TOKEN}", "--checks", "not_a_server_error"],
            *[
                "--phases",
                "coverage,fuzzing",
                "--seed",
                "1",
                "--max-examples",
                EXAMPLES,
                "--suppress-health-check",
                "all",
            ],
        ],
        cwd=tmp_path,
        env=service.env | {"SCHEMATHESIS_HOOKS": str(tmp_path / "hooks.py")},
        capture_output=True,
        text=True,
        timeout=600,
    )

    print(run.stdout[-3000:])
    assert run.returncode == 0, run.stdout + run.stderr
    assert service.rows("SELECT count(*) FROM turns_turn")[0][0] > len(turns)
    assert " ERROR " not in service.log
