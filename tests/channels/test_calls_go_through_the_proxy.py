"""HTTPS_PROXY, HTTP_PROXY and NO_PROXY hold for every outgoing call. Hosts under .test exist only behind the proxy."""

import asyncio
import base64
import io
import os
import socket
import ssl
from contextlib import ExitStack, suppress

import pytest
from aiohttp import web
from django.core.management import CommandError, call_command
from yarl import URL

import outbox.base.proxies
from outbox.messages.queueing import announce
from outbox.models import Attempt, DeliveryRecord
from raven_reliability.client import Client
from raven_reliability.worker.loop import Loop
from tests.factories import TurnFactory
from tests.fakes.discord import FakeDiscord
from tests.fakes.model import Model
from tests.fakes.proxy import Proxy
from tests.fakes.server import FakeServer
from tests.fakes.slack import FakeSlack
from tests.fakes.telegram import FakeTelegram
from tests.fakes.weixin import PERSON, FakeWeixin
from tests.harness.steps import fresh
from tests.harness.waiting import until

ECHO = 'agents.assistant.kind = "echo"\n'
REFUSED = b"HTTP/1.1 407 Proxy Authentication Required\r\nContent-Length: 0\r\n\r\n"


class Api(FakeServer):
    async def handle(self, request):
        return web.json_response({"authorization": request.headers["Authorization"]})


@pytest.fixture
def proxy(monkeypatch):
    resolve = socket.getaddrinfo

    def loopback_only(host, *arguments, **options):
        if host not in ("127.0.0.1", "localhost", "near.test"):
            raise socket.gaierror(socket.EAI_NONAME, "only the proxy knows this name")
        return resolve("127.0.0.1", *arguments, **options)

    with Proxy() as proxy:
        trusting = ssl.create_default_context()
        proxy.authority.configure_trust(trusting)
        monkeypatch.setattr("aiohttp.connector._SSL_CONTEXT_VERIFIED", trusting)
        monkeypatch.setattr(socket, "getaddrinfo", loopback_only)
        for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
            monkeypatch.delenv(name)
        monkeypatch.setenv("HTTPS_PROXY", proxy.url)
        monkeypatch.setenv("HTTP_PROXY", proxy.url)
        yield proxy


@pytest.fixture
def start(transactional_db, configure, proxy):
    """Start a worker, and return a way to turn its loop until a condition holds."""
    with ExitStack() as stack:

        def start(config):
            configure(config)
            loop = Loop()
            stack.callback(loop.drain, 0)
            return lambda condition: until(lambda: (loop.step(0.01), condition())[1])

        yield start


def behind(proxy, name, stand_in, scheme="https"):
    return stand_in.config().replace(stand_in.url, f"{scheme}://{proxy.serve(name, stand_in)}")


def first_attempt(run_until):
    announce("shop", "7", "key", "news", (), {})
    return run_until(Attempt.objects.exclude(outcome="").first)


@pytest.mark.parametrize("scheme", ["https", "http"])
def test_an_agent_and_a_webhook_are_reached_with_the_proxys_password(proxy, start, receiver, scheme, monkeypatch):
    monkeypatch.setenv(f"{scheme}_proxy", f"http://me:p%40ss@127.0.0.1:{proxy.port}")
    with Model() as model:
        run_until = start(behind(proxy, "model", model, scheme) + behind(proxy, "shop", receiver, scheme))
        TurnFactory(text="hello")
        assert run_until(receiver.replies) == ["re: hello"]
    credentials = f"Proxy-Authorization: Basic {base64.b64encode(b'me:p@ss').decode()}"
    assert {credentials in head for head in proxy.heads} == {True}
    assert "Authorization" not in model.calls[0]["headers"]


def test_slack_is_heard_on_a_socket_and_answered(proxy, start):
    with FakeSlack() as slack:
        slack.socket_url = f"wss://{proxy.serve('socket', slack)}/socket"
        run_until = start(ECHO + slack.config(f"https://{proxy.serve('slack', slack)}", socket=True))
        run_until(lambda: slack.sockets)
        envelope = slack.push(slack.store("D1", "hello"))
        run_until(lambda: slack.acks == [envelope] and slack.shown("D1") == ["hello"])


def test_weixin_and_its_files_are_reached(proxy, start):
    with FakeWeixin() as weixin:
        weixin.write(PERSON, items=[weixin.item("file", b"data", file_name="a.txt")])
        run_until = start(ECHO + behind(proxy, "weixin", weixin))
        assert run_until(lambda: weixin.files[PERSON]) == [("file", "a.txt", b"data")]


def test_discord_is_heard_on_its_gateway_and_answered(proxy, start):
    with FakeDiscord() as discord:
        discord.gateway.url = f"wss://{proxy.serve('gateway', discord)}/gateway"
        run_until = start(ECHO + behind(proxy, "discord", discord))
        run_until(lambda: discord.gateway.connected)
        discord.write(chat := discord.direct(), "hello")
        run_until(lambda: discord.shown(chat) == ["hello"])


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost", "near.test"])
def test_loopback_and_what_no_proxy_names_go_directly(proxy, start, receiver, host, monkeypatch):
    monkeypatch.setenv("NO_PROXY", "near.test")
    run_until = start(ECHO + receiver.config().replace("127.0.0.1", host))
    assert (first_attempt(run_until).outcome, proxy.heads) == ("sent", [])


@pytest.mark.parametrize(
    "refusal", [REFUSED, b"HTTP/1.1 502 Bad Gateway\r\n\r\n", b"not HTTP\r\n\r\n", b""], ids=range(4)
)
def test_a_tunnel_that_is_refused_sent_nothing_so_its_message_goes_again_unmarked(proxy, start, refusal):
    with FakeTelegram() as telegram:
        proxy.refusal = refusal
        run_until = start(ECHO + behind(proxy, "telegram", telegram))
        attempt = first_attempt(run_until)
        assert (attempt.outcome, attempt.code) == ("blocked", "unreachable")
        proxy.refusal = None
        run_until(DeliveryRecord.objects.filter(state="delivered").exists)
        assert telegram.shown() == ["news"]


def test_a_tunnel_that_is_refused_started_no_run(proxy, start, receiver):
    with Model() as model:
        proxy.refusal = REFUSED
        run_until = start(behind(proxy, "model", model) + receiver.config())
        turn = TurnFactory(text="hello")
        run_until(lambda: proxy.heads)
        proxy.refusal = None
        run_until(lambda: fresh(turn).state not in ("accepted", "running"))
        assert (fresh(turn).state, len(model.calls)) == ("completed", 1)


@pytest.mark.parametrize("written", ["socks5://127.0.0.1:{port}", "http://127.0.0.1:port", "http://"])
def test_a_proxy_that_we_cannot_use_holds_the_channel(proxy, start, receiver, written, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", written.format(port=proxy.port))
    run_until = start(ECHO + behind(proxy, "shop", receiver))
    assert (first_attempt(run_until).outcome, proxy.heads) == ("blocked", [])


def test_doctor_goes_through_the_proxy_and_says_when_that_is_at_fault(db, proxy, configure, receiver, monkeypatch):
    def doctor():
        with suppress(CommandError):
            call_command("doctor", stdout=(output := io.StringIO()))
        return output.getvalue()

    monkeypatch.setenv("HTTPS_PROXY", f"me:canary@127.0.0.1:{proxy.port}")
    configure(ECHO + behind(proxy, "shop", receiver))
    assert "ok    channels.shop" in doctor()
    proxy.refusal = REFUSED
    assert "FAIL  channels.shop: cannot be reached through the proxy" in (output := doctor())
    assert ("canary" in output, receiver.calls) == (False, [])


@pytest.mark.parametrize(("url", "tunnels"), [("https://api.test", 1), ("http://127.0.0.1:{port}", 0)])
def test_the_client_uses_the_proxy_which_never_sees_its_token_and_reads_no_netrc(
    proxy, url, tunnels, monkeypatch, tmp_path
):
    async def call():
        async with Client(url.format(port=api.port), "token") as client, asyncio.timeout(10):
            return await client.call("GET", "/turns")

    (tmp_path / "netrc").write_text("default login me password canary\n")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    with Api() as api:
        proxy.serve("api", api)
        assert (asyncio.run(call()), len(proxy.heads)) == ({"authorization": "Bearer token"}, tunnels)
    assert "token" not in "".join(proxy.heads)


@pytest.mark.parametrize(
    ("url", "no_proxy", "proxy"),
    [
        ("https://a.test", "", "secure"),
        ("wss://a.test", "", "secure"),
        ("http://a.test", "b.test,", "plain"),
        ("http://a.test", "*", None),
        ("http://x.a.test", "b.test, .A.test", None),
        ("http://x.a.test", "*.a.test", None),
        ("http://xa.test", "a.test", "plain"),
        ("http://a.test:81", "a.test:81", None),
        ("http://a.test:82", "a.test:81", "plain"),
        ("http://192.0.2.7", "192.0.2.0/24", None),
        ("http://192.0.2.7", "198.51.100.0/24", "plain"),
        ("http://192.0.2.7:81", "192.0.2.7:81", None),
        ("http://127.8.9.1", "", None),
        ("http://[::1]:8420", "", None),
        ("http://app.localhost.", "", None),
    ],
)
def test_which_proxy_an_address_gets(url, no_proxy, proxy):
    chosen = outbox.base.proxies.proxy_for(
        URL(url), {"https": "secure:3128", "http": "http://plain:3128", "no": no_proxy}
    )
    assert (chosen and chosen.host) == proxy
