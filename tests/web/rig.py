"""A real web process, and clients of it that can stop at any byte."""

import json
import select
import socket
from http.client import HTTPResponse

import psutil

from tests.harness.service import TOKEN, Response
from tests.harness.waiting import PATIENCE_SECONDS

MIB = 1024 * 1024
MOST_THREADS = 30
CONFIG = f"""
[agents]
assistant = {{ kind = "pull", deadline_seconds = 300 }}
[channels]
shop = {{ kind = "pull", agent = "assistant" }}
[clients]
test = {{ token = "{TOKEN}", channels = ["shop"], agents = ["assistant"] }}
"""


def head(path, *headers, method="POST"):
    return "\r\n".join([f"{method} {path} HTTP/1.1", "Host: localhost", *headers, "", ""]).encode()


def call(path, body, method="POST"):
    """The bytes of a whole call to the API."""
    data = json.dumps(body).encode()
    return (
        head(f"/api/v1{path}", f"Authorization: Bearer {TOKEN}", f"Content-Length: {len(data)}", method=method) + data
    )


def message(conversation, message_id="m", text="hello"):
    return {"channel": "shop", "conversation": conversation, "message_id": str(message_id), "text": text}


def dial(service):
    client = socket.socket()
    client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 16384)  # so that an unread answer stays with the service
    client.settimeout(PATIENCE_SECONDS)
    client.connect(("127.0.0.1", service.port))
    return client


def answer(client):
    with HTTPResponse(client) as response:
        response.begin()
        return Response(response.status, response.headers, response.read())


def answered(clients):
    poller = select.poll()
    for client in clients:
        poller.register(client, select.POLLIN)
    ready = dict(poller.poll(0))
    return [client for client in clients if client.fileno() in ready]


def web_process(service):
    (pid,) = service.pids("web")
    return psutil.Process(pid)


def open_connections(service):
    return [one for one in web_process(service).net_connections() if one.raddr and one.laddr.port == service.port]


def claim(service):
    (lease,) = service.api("POST", "/leases", {"agent": "assistant"}).json()["items"]
    return lease["id"]
