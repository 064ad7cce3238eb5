import json

import pytest

from tests.fakes.slack import FakeSlack, signed

BODY = json.dumps({"type": "url_verification", "challenge": "abc"}).encode()
TIMESTAMP, SIGNATURE = "X-Slack-Request-Timestamp", "X-Slack-Signature"


@pytest.fixture
def post(configure, client):
    with FakeSlack() as slack:
        configure(f'agents.assistant.kind = "echo"\n{slack.config()}')
        yield lambda body, headers: client.post("/hooks/shop", body, "application/json", headers=headers).status_code


@pytest.mark.parametrize("header", [TIMESTAMP, SIGNATURE])
@pytest.mark.parametrize("value", [None, "", "soon", "1.5", "é", "²", "9" * 400, "9" * 5000], ids=range(8))
def test_an_odd_or_missing_header_is_unauthorized(post, header, value):
    assert post(BODY, signed(BODY)) == 200
    headers = {name: text for name, text in (signed(BODY) | {header: value}).items() if text is not None}
    assert post(BODY, headers) == 401


def test_a_body_that_is_not_text_is_unauthorized(post):
    assert post(b"\xff", signed(BODY)) == 401
