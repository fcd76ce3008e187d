"""An application's webhook endpoint, which verifies with the Standard Webhooks library."""

import base64
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from standardwebhooks import Webhook

SECRET = "whsec_" + base64.b64encode(b"thirty-two bytes for the tests..").decode()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server, body = self.server, self.rfile.read(int(self.headers["content-length"]))
        event = Webhook(SECRET).verify(body, dict(self.headers))
        server.attempts.append(self.headers["webhook-id"])
        server.answering.wait()
        if (status := server.status) == 204:
            server.received.append(event | {"id": self.headers["webhook-id"]})
        self.send_response(status)
        self.send_header("location", server.url + "/elsewhere")
        self.end_headers()

    def log_message(self, *_):
        pass


class Receiver(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/hook?token=not-for-logs"
        self.status, self.attempts, self.received = 204, [], []
        self.answering = threading.Event()
        self.answering.set()

    def events(self):
        return sorted((event["type"], event["data"]["source"]) for event in self.received)


@pytest.fixture
def receiver(monkeypatch):
    monkeypatch.setenv("THUMBTRIO_WEBHOOK_SECRET", SECRET)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with Receiver() as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.answering.set()
        server.shutdown()
