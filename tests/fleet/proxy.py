"""Stands between a command and its store: notes each request, and can delay or drop it."""

import re
import socket
import socketserver
import threading
import time
from contextlib import contextmanager, suppress

from tests.fleet.servers import HOST

_REQUEST_LINE = re.compile(rb"((?:GET|HEAD|PUT|DELETE) \S+) HTTP/1\.1\r\n")


class _Relay(socketserver.BaseRequestHandler):
    def handle(self):
        with socket.create_connection((HOST, self.server.store_port)) as store:
            for end in (store, self.request):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            replies = threading.Thread(target=self._copy, args=(store, self.request), daemon=True)
            replies.start()
            self._copy(self.request, store)
            replies.join()

    def _copy(self, origin, destination):
        with suppress(OSError):
            while data := origin.recv(2**20):
                if line := _REQUEST_LINE.match(data):
                    self.server.requests.append(request := line[1].decode())
                    if self.server.drops(request):
                        break
                    time.sleep(self.server.delay)
                destination.sendall(data)
        for end in (origin, destination):
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)


class Proxy(socketserver.ThreadingTCPServer):
    daemon_threads, request_queue_size = True, 512

    def __init__(self, store_endpoint):
        super().__init__((HOST, 0), _Relay)
        self.store_port = int(store_endpoint.rpartition(":")[2])
        self.endpoint = f"http://{HOST}:{self.server_address[1]}"
        self.requests, self.delay, self.drops = [], 0, lambda request: False


@contextmanager
def proxy_for(deployment):
    """Commands that the deployment starts from now on go through the proxy."""
    with Proxy(deployment.bucket.endpoint) as proxy:
        threading.Thread(target=proxy.serve_forever, args=[0.01]).start()
        deployment.environment["AWS_ENDPOINT_URL"] = proxy.endpoint
        try:
            yield proxy
        finally:
            proxy.shutdown()
