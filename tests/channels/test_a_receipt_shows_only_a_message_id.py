import pytest

from raven_reliability.channels.discord import Discord
from raven_reliability.channels.matrix import Matrix
from raven_reliability.channels.slack import Slack
from raven_reliability.channels.telegram import Telegram

EVENT = "$Rqnc-F-dvnEYJTyHq_iKxU2bZ1CI92-kuZq3a5lr5Zg"


@pytest.mark.parametrize(
    ("kind", "receipt", "shown"),
    [
        (Slack, "1712345678.000100", "1712345678.000100"),
        (Telegram, {"chat_id": 123456789, "message_id": 42}, "42"),
        (Matrix, EVENT, EVENT),
        (Discord, "1234567890123456789", "1234567890123456789"),
    ],
)
def test_the_platforms_own_id_is_shown(kind, receipt, shown):
    assert kind.model_construct().public_receipt(receipt) == shown


@pytest.mark.parametrize("kind", [Slack, Telegram, Matrix, Discord])
@pytest.mark.parametrize(
    "receipt",
    [
        None,
        15551234567,
        "15551234567",
        "1712345678.000100\n",
        "$100 is owed",
        "$143273582443PhrSn:someones-server.example",
        [EVENT],
        {"chat_id": 123456789, "message_id": None},
        {"message_id": "words"},
        {"message_id": 15551234567},
    ],
    ids=repr,
)
def test_nothing_else_is(kind, receipt):
    assert kind.model_construct().public_receipt(receipt) == ""
