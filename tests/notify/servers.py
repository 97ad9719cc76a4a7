"""A mail server, a web server and an MQTT subscriber that keep what they are sent."""

import json
import threading
from contextlib import contextmanager
from email import message_from_bytes, policy
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from aiosmtpd.controller import Controller
from paho.mqtt.client import CallbackAPIVersion, Client

from tests.servers import HOST, PATIENCE, free_port

TOKEN = "T0ken-kept-secret"


class Mailbox:
    """Refuses mail for nobody@."""

    def __init__(self):
        self.mail, self.port = [], free_port()
        self.url = f"mailto://{HOST}:{self.port}?from=spcmon@plant.test&to=lead@plant.test"

    async def handle_RCPT(self, server, session, envelope, address, options):  # noqa: N802
        if address.startswith("nobody@"):
            return "550 No such user"
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server, session, envelope):  # noqa: N802
        self.mail.append(message_from_bytes(envelope.content, policy=policy.default))
        return "250 OK"


@pytest.fixture
def mailbox():
    handler = Mailbox()
    server = Controller(handler, HOST, handler.port, ready_timeout=PATIENCE, server_hostname=HOST)
    server.start()
    try:
        yield handler
    finally:
        server.stop()


class Hook(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.gate.wait(PATIENCE)
        if (status := self.server.status) == 200:
            self.server.posts.append(body)
        self.send_response(status)
        self.end_headers()
        self.wfile.write(f"{self.path} {self.headers}".encode())  # as error pages do

    def log_message(self, *_):
        pass


@pytest.fixture
def webhook():
    """Answers with `status`, once `gate` is open."""
    with ThreadingHTTPServer((HOST, 0), Hook) as server:
        server.posts, server.status, server.gate = [], 200, threading.Event()
        server.gate.set()
        server.url = f"json://{HOST}:{server.server_port}/hooks/{TOKEN}?+X-Key={TOKEN}&rto=60"
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield server
        finally:
            server.gate.set()
            server.shutdown()


@contextmanager
def subscription(port):
    """A list that fills with (topic, JSON)."""
    received, ready = [], threading.Event()
    client = Client(CallbackAPIVersion.VERSION2)
    client.on_subscribe = lambda *_: ready.set()
    client.on_message = lambda _, __, got: received.append((got.topic, json.loads(got.payload)))
    client.connect(HOST, port)
    client.subscribe("spcmon/#", qos=1)
    client.loop_start()
    try:
        assert ready.wait(PATIENCE)
        yield received
    finally:
        client.disconnect()
        client.loop_stop()
