import io
from contextlib import suppress

import pytest
from django.core.management import CommandError, call_command

from tests.fakes.discord_world import BOT, BOT_TOKEN, HISTORY


def doctor():
    with suppress(CommandError):
        call_command("doctor", stdout=(output := io.StringIO()))
    assert BOT_TOKEN not in output.getvalue()
    return [line for line in output.getvalue().splitlines() if "channels.shop" in line]


def failures():
    return [line for line in doctor() if line.startswith("FAIL")]


def test_it_prints_a_link_that_asks_for_each_permission_and_opens_no_session(server):
    link = f"{server.url}/oauth2/authorize?client_id={BOT}&scope=bot&permissions={server.permissions}"
    assert any(line.endswith(link) for line in doctor())
    assert (failures(), server.gateway.identifies) == ([], 0)


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda server: setattr(server.gateway, "allows_content", False), "Message Content intent is off"),
        (lambda server: setattr(server, "permissions", server.permissions & ~HISTORY), "lacks Read Message History"),
        (lambda server: server.guilds.clear(), "in no server"),
        (lambda server: setattr(server, "interactions_url", "https://x.example"), "Interactions Endpoint URL"),
        (lambda server: setattr(server, "sessions_left", 3), "sessions are nearly used up"),
    ],
)
def test_it_names_what_is_wrong_with_the_application(server, spoil, words):
    spoil(server)
    (failure,) = failures()
    assert words in failure


@pytest.mark.parametrize(
    ("right", "wrong", "words"),
    [(BOT_TOKEN, "stale", "bad_token"), ('allow_from = ["', 'allow_from = ["ada', "by name")],
)
def test_it_names_what_is_wrong_with_the_keys(server, configure, right, wrong, words):
    configure(server.toml().replace(right, wrong))
    (failure,) = failures()
    assert words in failure
