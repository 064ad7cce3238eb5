"""Logins are throttled by the caller's real address. The addresses here are only values in a test client's request."""

import pytest
from django.contrib.auth.models import User
from django.core.cache import caches
from django.test import Client

from raven_reliability.errors import SetupError

DOCUMENTED = 'public_url = "https://relay.example"'
STRANGER, OPERATOR = "203.0.113.9", "198.51.100.7"


@pytest.fixture(autouse=True)
def _admin(db):
    caches["logins"].clear()
    User.objects.create_superuser("admin", password="right")


def log_in(forwarded, name="admin", password="wrong", peer="127.0.0.1"):
    """From a new browser."""
    client = Client(REMOTE_ADDR=peer, headers={"X-Forwarded-For": forwarded})
    return client.post("/admin/login/", {"username": name, "password": password}).status_code


@pytest.mark.parametrize(
    ("server", "peer"),
    [
        (DOCUMENTED, "127.0.0.1"),
        (DOCUMENTED, "::1"),
        (DOCUMENTED, "::ffff:127.0.0.1"),
        ('proxies = ["192.0.2.0/24"]', "192.0.2.5"),
    ],
)
def test_behind_a_proxy_a_stranger_locks_out_only_their_own_address(agent, server, peer):
    agent(server=server)

    assert [log_in(STRANGER, peer=peer) for _ in range(31)] == [200] * 5 + [429] * 26
    assert log_in(STRANGER, "another", peer=peer) == 429
    assert log_in(OPERATOR, password="right", peer=peer) == 302


@pytest.mark.parametrize(
    ("server", "peer"),
    [
        ("", "127.0.0.1"),
        ('public_url = "http://relay.example:8420"', "127.0.0.1"),
        (DOCUMENTED, STRANGER),
        (f"{DOCUMENTED}\nproxies = []", "127.0.0.1"),
        (f'{DOCUMENTED}\nproxies = ["192.0.2.5"]', "127.0.0.1"),
    ],
)
def test_without_the_proxy_a_forged_header_gains_nothing(agent, server, peer):
    agent(server=server)

    assert [log_in(f"198.51.100.{number}", peer=peer) for number in range(6)] == [200] * 5 + [429]


@pytest.mark.parametrize("header", ["198.51.100.{}, 203.0.113.9", "2001:db8::{}", "nonsense {}"])
def test_nor_does_a_callers_own_entry_or_another_address_of_their_network(agent, header):
    agent(server=DOCUMENTED)

    assert [log_in(header.format(number)) for number in range(6)] == [200] * 5 + [429]


def test_many_addresses_share_one_limit_for_a_name(agent):
    agent(server=DOCUMENTED)

    assert [log_in(f"203.0.113.{number}") for number in range(21)] == [200] * 20 + [429]


def test_a_proxy_is_named_by_its_address(agent):
    with pytest.raises(SetupError, match=r"server\.proxies.*addresses or networks"):
        agent(server='proxies = ["nginx"]')
