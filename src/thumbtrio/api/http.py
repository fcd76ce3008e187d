"""Serves an ASGI app on Hypercorn's Trio worker, for as long as a block lasts.

Hypercorn speaks the protocol on each connection. Accepting and ending connections is done here,
because its own loop waits for ever on a client that stops reading, and dies with any one of them.
"""

import logging
import math
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any, cast

import attrs
import trio
from hypercorn.app_wrappers import ASGIWrapper
from hypercorn.config import Config
from hypercorn.trio.tcp_server import TCPServer
from hypercorn.trio.worker_context import WorkerContext
from hypercorn.typing import ConnectionState
from starlette.types import ASGIApp

from thumbtrio.api.guard import Guard, RequestRules
from thumbtrio.api.listening import ListenAddress
from thumbtrio.core.errors import Code, ServiceError
from thumbtrio.runtime.tasks import open_service_nursery

log = logging.getLogger(__name__)

HTTP_STATUS = {
    Code.INVALID_ARGUMENT: 400,
    Code.UNAUTHENTICATED: 401,
    Code.PERMISSION_DENIED: 403,
    Code.NOT_FOUND: 404,
    Code.RESOURCE_EXHAUSTED: 503,
    Code.UNAVAILABLE: 503,
}
_STALL_SECONDS = 60
_SLICE = 2**16


@attrs.frozen
class HttpServer:
    port: int
    url: str


class _SendTimeoutStream(trio.abc.Stream):
    """A connection that counts as broken once its peer stops reading."""

    def __init__(self, stream: trio.SocketStream) -> None:
        self._stream = stream
        self.socket = stream.socket

    async def send_all(self, data: bytes | bytearray | memoryview) -> None:
        for start in range(0, len(data), _SLICE):
            with trio.move_on_after(_STALL_SECONDS) as sending:
                await self._stream.send_all(data[start : start + _SLICE])
            if sending.cancelled_caught:
                self.socket.close()
                raise trio.BrokenResourceError

    async def wait_send_all_might_not_block(self) -> None:
        await self._stream.wait_send_all_might_not_block()

    async def receive_some(self, max_bytes: int | None = None) -> bytes:
        return await self._stream.receive_some(max_bytes)

    async def aclose(self) -> None:
        await self._stream.aclose()


class _Http1Server(TCPServer):
    """Declines upgrades: over HTTP/2, Hypercorn never ends a response whose client has left."""

    async def _read_data(self) -> None:
        async def decline(_: object) -> None:
            pass

        cast(Any, self.protocol.protocol)._check_protocol = decline
        await super()._read_data()


def _config(rules: RequestRules) -> Config:
    config = Config()
    config.errorlog = log
    config.include_server_header = False
    # The keep-alive timeout also bounds the wait for a request's headers.
    config.keep_alive_timeout = config.ssl_handshake_timeout = rules.read_timeout
    config.h11_max_incomplete_size = 2**19  # Filters travel in the query.
    # A full queue would block a connection for good. The guard reads all that it is sent.
    config.max_app_queue_size = cast(int, math.inf)
    return config


async def _listen(address: ListenAddress) -> list[trio.SocketListener]:
    host = None if address.host == "::" else address.host  # None is both IPv4 and IPv6.
    try:
        listeners = await trio.open_tcp_listeners(address.port, host=host)
    except OSError as error:
        reason = f"cannot listen on {address}: {error.strerror}"
        raise ServiceError(Code.UNAVAILABLE, reason) from None
    return sorted(listeners, key=lambda listener: listener.socket.family)


@asynccontextmanager
async def open_http_server(
    app: ASGIApp,
    host: str,
    port: int,
    rules: RequestRules,
    *,
    tls: ssl.SSLContext | None = None,
    grace: float = 5,
) -> AsyncIterator[HttpServer]:
    """Raises ServiceError if it cannot listen. There are no lifespan events.

    When the block ends, even by cancellation, a streaming response is told that its client has
    gone, and running requests get `grace` seconds.
    """
    closing = trio.Event()
    guarded = ASGIWrapper(cast(Any, Guard(app, rules, closing)))
    config, context = _config(rules), WorkerContext(None)
    connections: set[trio.SocketStream] = set()
    idle = trio.lowlevel.ParkingLot()

    async def serve_connection(connection: trio.SocketStream) -> None:
        stream: Any = _SendTimeoutStream(connection)
        if tls:
            stream = trio.SSLStream(stream, tls, server_side=True, https_compatible=True)
        connections.add(connection)
        try:
            await _Http1Server(guarded, config, context, ConnectionState({}), stream).run()
        except Exception as error:
            log.debug("[HTTP] a connection failed: %r", error)
        finally:
            connections.remove(connection)
            if not connections:
                idle.unpark_all()

    async def accept() -> None:
        with accepting:
            await trio.serve_listeners(serve_connection, listeners, handler_nursery=services)

    accepting = trio.CancelScope()
    async with open_service_nursery() as services:
        listeners = await _listen(ListenAddress(host, port))
        services.start_soon(accept)
        address = ListenAddress(host, listeners[0].socket.getsockname()[1])
        try:
            yield HttpServer(address.port, f"{'https' if tls else 'http'}://{address}")
        finally:
            accepting.cancel()
            closing.set()
            with trio.move_on_after(grace, shield=True):
                await context.terminated.set()
                if connections:
                    await idle.park()
            for connection in connections:
                connection.socket.close()
