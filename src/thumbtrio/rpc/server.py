"""A gRPC server whose calls are Trio tasks, all in one nursery."""

import asyncio
import logging
import math
import socket
import ssl
import weakref
from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager, suppress
from typing import Any

import attrs
import trio
from grpclib.metadata import decode_timeout

from thumbtrio.core.errors import Code, ServiceError
from thumbtrio.rpc.connection import Connection
from thumbtrio.rpc.endpoints import Keepalive
from thumbtrio.rpc.introspection import Listing, introspection_routes
from thumbtrio.rpc.link import Headers, ServerLink
from thumbtrio.rpc.messages import Method
from thumbtrio.rpc.routes import Route, ServerStream
from thumbtrio.rpc.stream import frame
from thumbtrio.runtime.bridge import Bridge
from thumbtrio.runtime.tasks import open_service_nursery, ungrouped

log = logging.getLogger(__name__)

_KEEPALIVE = Keepalive(interval=30, timeout=20)
_CLOSE_SECONDS = 1


async def _no_such_method(_: ServerStream[Any, Any]) -> None:
    raise ServiceError(Code.UNIMPLEMENTED, "no such method")


_UNKNOWN = Route(Method("", bytes, bytes), _no_such_method)


@attrs.define(eq=False)
class Server:
    port: int
    _bridge: Bridge
    _routes: dict[str, Route]
    _nursery: trio.Nursery
    _unary_timeout: float
    _closing: bool = False
    _calls: dict[ServerStream[Any, Any], Route] = attrs.field(factory=dict)
    _idle: trio.lowlevel.ParkingLot = attrs.field(factory=trio.lowlevel.ParkingLot)
    # These two belong to the bridge's thread.
    _connections: weakref.WeakSet[Connection] = attrs.field(factory=weakref.WeakSet)
    _listener: asyncio.Server = attrs.field(init=False)

    def _start_call(self, link: ServerLink, stream: ServerStream[Any, Any], route: Route) -> None:
        if self._closing:
            self._bridge.to_asyncio(link.finish, _shutting_down())
        else:
            self._calls[stream] = route
            self._nursery.start_soon(self._run_call, link, stream, route, name=route.method.path)

    async def _run_call(
        self, link: ServerLink, stream: ServerStream[Any, Any], route: Route
    ) -> None:
        timeout = min(_client_timeout(stream), self._unary_timeout if route.is_unary else math.inf)
        scope = stream.cancel_scope
        scope.deadline = min(scope.deadline, trio.current_time() + timeout)
        error, reply = None, b""
        try:
            with scope, ungrouped():
                response = await route.run(stream)
                reply = frame(response) if route.is_unary else b""
        except Exception as failure:
            error = _as_status(failure, route)
        if scope.cancelled_caught:
            late = ServiceError(Code.DEADLINE_EXCEEDED, "the call took too long")
            error = _shutting_down() if self._closing else late
        self._bridge.to_asyncio(link.finish, error, reply)
        del self._calls[stream]
        if not self._calls:
            self._idle.unpark_all()

    async def _close(self, grace: float) -> None:
        """Streams never finish by themselves, so only unary calls are waited for."""
        self._closing = True
        self._bridge.to_asyncio(self._listener.close)
        for stream, route in self._calls.items():
            deadline = trio.current_time() + (grace if route.is_unary else 0)
            stream.cancel_scope.deadline = min(stream.cancel_scope.deadline, deadline)
        if self._calls:
            await self._idle.park()
        await self._bridge.run(self._disconnect)

    # The rest runs on the bridge's thread.

    async def _listen(self, listening: socket.socket, tls: ssl.SSLContext | None) -> None:
        self._listener = await self._bridge.loop.create_server(
            self._connect, sock=listening, ssl=tls, backlog=socket.SOMAXCONN
        )

    def _connect(self) -> Connection:
        connection = Connection(self._bridge, _KEEPALIVE, self._accept)
        self._connections.add(connection)
        return connection

    def _accept(self, link: ServerLink, headers: Headers) -> ServerStream[Any, Any]:
        metadata = dict(headers)
        route = self._routes.get(metadata.get(":path", ""), _UNKNOWN)
        stream: ServerStream[Any, Any] = ServerStream(self._bridge, link, route, metadata)
        self._bridge.to_trio(self._start_call, link, stream, route)
        return stream

    async def _disconnect(self) -> None:
        """An idle client would keep its connection for ever, so we end them all."""
        connections = [connection for connection in self._connections if connection.made]
        with suppress(TimeoutError):
            async with asyncio.timeout(_CLOSE_SECONDS):
                await asyncio.gather(*(connection.close_when_idle() for connection in connections))
        for connection in connections:
            connection.drop()


def _shutting_down() -> ServiceError:
    return ServiceError(Code.UNAVAILABLE, "the server is shutting down")


def _client_timeout(stream: ServerStream[Any, Any]) -> float:
    try:
        return decode_timeout(stream.metadata["grpc-timeout"])
    except (KeyError, ValueError, OverflowError):
        return math.inf


def _as_status(failure: Exception, route: Route) -> ServiceError:
    """Several of a handler's tasks may fail for one cause; the first gives the status."""
    first: BaseException = failure
    while isinstance(first, BaseExceptionGroup):
        first = first.exceptions[0]
    if isinstance(first, ServiceError):
        return first
    log.error("[GRPC] %s failed", route.method.path, exc_info=failure)
    return ServiceError(Code.INTERNAL, "Internal Server Error")


async def _bind(host: str, port: int) -> socket.socket:
    try:
        found = await trio.socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        family, *_, address = min(found, key=lambda one: one[0])  # IPv4 first
        dual = family == socket.AF_INET6 and socket.has_dualstack_ipv6()
        return socket.create_server(address, family=family, dualstack_ipv6=dual)
    except OSError as error:
        reason = f"cannot listen on {host}:{port}: {error.strerror}"
        raise ServiceError(Code.UNAVAILABLE, reason) from None


@asynccontextmanager
async def open_server(
    bridge: Bridge,
    routes: Collection[Route],
    host: str,
    port: int,
    *,
    tls: ssl.SSLContext | None = None,
    listings: Collection[Listing] = (),
    unary_timeout: float = 120,
    grace: float = 5,
) -> AsyncIterator[Server]:
    """Serve the routes, with health, reflection and discovery, until the block ends.

    Then, even if the block was cancelled, streams end with UNAVAILABLE and unary calls get `grace`
    seconds. `unary_timeout` bounds a unary call from its first byte. `tls` is set to offer HTTP/2.
    """
    services = {route.method.service for route in routes}
    every_route = [*routes, *introspection_routes(services, listings)]
    table = {route.method.path: route for route in every_route}
    if tls:
        tls.set_alpn_protocols(["h2"])
    async with open_service_nursery() as nursery:
        listening = await _bind(host, port)
        server = Server(listening.getsockname()[1], bridge, table, nursery, unary_timeout)
        with trio.CancelScope(shield=True):
            await bridge.run(server._listen, listening, tls)
        try:
            yield server
        finally:
            with trio.CancelScope(shield=True):
                await server._close(grace)
