"""What the peers share: a server, a log of calls, token checks and fault switches."""

import threading
from collections import defaultdict, deque
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import grpc

from tests.peers import wire


class Refusal(Exception):
    """Ends a call with a status, such as `Refusal("NOT_FOUND", "Queue not found")`."""


class GrpcPeer:
    """A subclass has a method for each RPC of its `services`, and may answer with dicts."""

    services = ()

    def __init__(self, port=0, *, certificate=None, options=()):
        self.accepts = lambda token: True
        self.calls = []  # (method, metadata)
        self._faults = defaultdict(deque)
        self._gates = {}
        self._server = grpc.server(ThreadPoolExecutor(256), options=options)
        for service in self.services:
            handlers = {
                name: getattr(grpc, f"{shape}_rpc_method_handler")(
                    self._guarded(name, shape), request.FromString, wire.serializer(response)
                )
                for name, shape, request, response in wire.methods(service)
                if hasattr(self, name)
            }
            self._server.add_generic_rpc_handlers(
                [grpc.method_handlers_generic_handler(service, handlers)]
            )
        if certificate:
            pair = certificate.private_key_pem.bytes(), certificate.cert_chain_pems[0].bytes()
            tls = grpc.ssl_server_credentials([pair])
            self.port = self._server.add_secure_port(f"127.0.0.1:{port}", tls)
        else:
            self.port = self._server.add_insecure_port(f"127.0.0.1:{port}")
        self.endpoint = f"{'https' if certificate else 'http'}://127.0.0.1:{self.port}"
        self._server.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()

    def stop(self):
        stopped = self._server.stop(None)
        for gate in self._gates.values():
            gate.set()
        stopped.wait()

    def fail(self, method, code="UNAVAILABLE", message="injected", *, times=1, after=0):
        """Let `after` calls through, then refuse the next `times`."""
        self._faults[method] += [None] * after + [(code, message)] * times

    def stall(self, method):
        """Calls wait until `heal`."""
        self._gates[method] = threading.Event()

    def heal(self):
        self._faults.clear()
        while self._gates:
            self._gates.popitem()[1].set()

    def count(self, method):
        return sum(name == method for name, _ in self.calls)

    def check_token(self, context):
        header = dict(context.invocation_metadata()).get("authorization", "")
        if not self.accepts(header.removeprefix("Bearer ")):
            raise Refusal("UNAUTHENTICATED", "Invalid token")

    def _admit(self, name, context):
        self.calls.append((name, dict(context.invocation_metadata())))
        if gate := self._gates.get(name):
            gate.wait()
        self.check_token(context)
        if self._faults[name] and (fault := self._faults[name].popleft()):
            raise Refusal(*fault)

    def _guarded(self, name, shape):
        def respond(request, context):
            try:
                self._admit(name, context)
                reply = getattr(self, name)(request, context)
                yield from reply if shape.endswith("stream") else [reply]
            except Refusal as refusal:
                code, message = refusal.args
                context.abort(grpc.StatusCode[code], message)

        return respond if shape.endswith("stream") else lambda *call: next(respond(*call))


class WebServer(ThreadingHTTPServer):
    """Serves `answer(method, path, headers, body) -> (status, header pairs, body)`."""

    def __init__(self, answer, port=0):
        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"
            disable_nagle_algorithm = True

            def respond(self):
                body = self.rfile.read(int(self.headers.get("content-length", 0)))
                status, headers, reply = answer(self.command, self.path, self.headers, body)
                self.send_response(status)
                for header in *headers, ("content-length", len(reply)):
                    self.send_header(*header)
                self.end_headers()
                self.wfile.write(reply)

            do_GET = do_PUT = do_POST = respond

            def log_message(self, *_):
                pass

        super().__init__(("127.0.0.1", port), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def handle_error(self, *_):
        pass  # a client that hung up

    def stop(self):
        self.shutdown()
        self.server_close()
