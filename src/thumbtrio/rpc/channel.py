"""Calls to one gRPC service, from Trio. Every failure is a ServiceError."""

import asyncio
import weakref
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager
from typing import Any, Self, TypeVar

import attrs
import trio
from grpclib.metadata import encode_timeout

from thumbtrio.auth.credentials import ANONYMOUS, Credentials, with_one_refresh
from thumbtrio.core.errors import Code, ServiceError
from thumbtrio.rpc.connection import Connection
from thumbtrio.rpc.endpoints import ChannelSettings, Endpoint, Keepalive
from thumbtrio.rpc.link import ClientLink, NotBegun
from thumbtrio.rpc.messages import Method, Request, Response
from thumbtrio.rpc.stream import Stream, frame
from thumbtrio.runtime.bridge import Bridge
from thumbtrio.runtime.retry import Backoff, retry

T = TypeVar("T")
TraceHeaders = Callable[[], Mapping[str, str]]

MAX_RESPONSE_BYTES = 64 * 2**20
_REFUSED_ATTEMPTS, _REFUSED_BACKOFF = 5, Backoff(0.02, 0.25, jitter=False)


class ClientStream(Stream[Response, Request]):
    """Open from the start: a server need send nothing, not even headers, until it has a message."""

    _unreadable = Code.INTERNAL
    _link: ClientLink

    def __init__(
        self, connection: Connection, method: Method[Request, Response], token: str | None
    ) -> None:
        link = ClientLink(connection)
        super().__init__(connection.bridge, link, method.parse_response, MAX_RESPONSE_BYTES)
        link.listener = self
        self._connection = connection
        self._token = token

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if not self._ended:
            self._to_asyncio(self._link.close)

    def half_close(self) -> None:
        self._to_asyncio(self._link.half_close)

    async def wait_received(self) -> None:
        """Wait until the server's HTTP/2 layer has all that was sent, or the stream has died."""
        await self.flush()
        if not self._ended:
            await self._connection.bridge.run(self._connection.round_trip)

    async def wait_ended(self) -> None:
        """Wait for the server's status, and raise it if it is an error."""
        while not self._ended:
            await self._arrival.park()
        self.check()

    def check(self) -> None:
        if self._error:
            raise self._error

    def on_end(self, error: ServiceError | None) -> None:
        if error and self._token:  # Some servers quote the token that they refuse.
            error = type(error)(error.code, error.message.replace(self._token, "<token>"))
        super().on_end(error)


class _Connector:
    """Keeps one connection, and makes another when that is lost. Callers share each attempt."""

    def __init__(
        self, bridge: Bridge, settings: ChannelSettings, endpoint: Endpoint, keepalive: Keepalive
    ) -> None:
        self.bridge, self.endpoint = bridge, endpoint
        self._connect_timeout, self._keepalive = settings.connect_timeout, keepalive
        self.current: Connection | None = None
        self._connections: weakref.WeakSet[Connection] = weakref.WeakSet()
        self._attempt: asyncio.Task[Connection] | None = None
        self._tls = settings.tls_context() if endpoint.tls else None
        if self._tls:
            self._tls.set_alpn_protocols(["h2"])

    async def connection(self) -> Connection:
        if self.current and not self.current.retired:
            return self.current
        return await self.bridge.run(self._join_attempt)

    # The rest runs on the bridge's thread.

    async def _join_attempt(self) -> Connection:
        if self.current and not self.current.retired:
            return self.current
        if not self._attempt or self._attempt.done():
            self._attempt = asyncio.create_task(self._connect())
            self._attempt.add_done_callback(lambda done: done.cancelled() or done.exception())
        return await asyncio.shield(self._attempt)

    async def _connect(self) -> Connection:
        try:
            async with asyncio.timeout(self._connect_timeout):
                _, connection = await self.bridge.loop.create_connection(
                    lambda: Connection(self.bridge, self._keepalive),
                    self.endpoint.host,
                    self.endpoint.port,
                    ssl=self._tls,
                )
        except OSError as error:
            reason = f"cannot connect to {self.endpoint}: {str(error) or type(error).__name__}"
            raise ServiceError(Code.UNAVAILABLE, reason) from None
        self.current = connection
        self._connections.add(connection)
        return connection

    async def disconnect(self) -> None:
        if self._attempt:
            self._attempt.cancel()
            await asyncio.wait([self._attempt])
        for connection in self._connections:
            connection.drop()


@attrs.frozen
class Channel:
    """A connection, with the credentials, headers and timeout that its calls carry."""

    _connector: _Connector
    timeout: float
    credentials: Credentials
    headers: tuple[tuple[str, str], ...]
    _trace_headers: TraceHeaders

    def using(self, **changes: Any) -> Self:
        """The same connection with another `timeout`, `credentials` or `headers`."""
        return attrs.evolve(self, **changes)

    async def call(self, method: Method[Request, Response], request: Request) -> Response:
        """A unary call under the timeout, made `persistently`."""
        return await self.persistently(lambda: self.call_once(method, request))

    async def call_once(self, method: Method[Request, Response], request: Request) -> Response:
        with self.deadline(), await self._open(method, request, end=True, timed=True) as stream:
            try:
                response = await stream.receive()
            except trio.EndOfChannel:
                raise ServiceError(Code.INTERNAL, f"{method.path} gave no response") from None
            await stream.wait_ended()
            return response

    async def collect(self, method: Method[Request, Response], request: Request) -> list[Response]:
        """Like `call`, for a method that streams a short reply."""

        async def attempt() -> list[Response]:
            with self.deadline():
                async with self.stream(method, request, end=True, timed=True) as stream:
                    return [response async for response in stream]

        return await self.persistently(attempt)

    async def persistently(self, call: Callable[[], Awaitable[T]]) -> T:
        """Make a call, and again if the server never began it or wants a fresher token."""
        return await retry(
            lambda: with_one_refresh(self.credentials, call),
            _REFUSED_BACKOFF,
            attempts=_REFUSED_ATTEMPTS,
            on=lambda error: isinstance(error, NotBegun),
        )

    @asynccontextmanager
    async def stream(
        self,
        method: Method[Request, Response],
        request: Request,
        *,
        end: bool = False,
        timed: bool = False,
    ) -> AsyncIterator[ClientStream[Response, Request]]:
        """Open a stream with its first request; `end` says that it is also the last.

        Leaving the block cancels the call. `timed` tells the server that it is in a `deadline`.
        """
        with await self._open(method, request, end, timed) as stream:
            yield stream

    @contextmanager
    def deadline(self) -> Iterator[None]:
        """Raise DEADLINE_EXCEEDED if the block outlasts the timeout."""
        connector = self._connector
        connection = connector.current
        reads = connection.reads if connection else 0
        with trio.move_on_after(self.timeout) as scope:
            yield
        if scope.cancelled_caught:
            if connection and connection.reads == reads:
                # Nothing arrived, so the connection is dead. TCP would take minutes to notice.
                connection.retired = True
                connector.bridge.to_asyncio(connection.drop, "The server stopped answering")
            reason = f"{connector.endpoint} did not answer within {self.timeout:g}s"
            raise ServiceError(Code.DEADLINE_EXCEEDED, reason)

    async def _open(
        self, method: Method[Request, Response], request: Request, end: bool, timed: bool
    ) -> ClientStream[Response, Request]:
        try:
            data = frame(request)
        except ValueError as error:
            raise ServiceError(Code.INVALID_ARGUMENT, f"cannot send that: {error}") from None
        token = await self.credentials.token()
        headers = self._headers(method.path, token, timed)
        stream = ClientStream(await self._connector.connection(), method, token)
        self._connector.bridge.to_asyncio(stream._link.open, headers, data, end)
        return stream

    def _headers(self, path: str, token: str | None, timed: bool) -> list[tuple[str, str]]:
        endpoint = self._connector.endpoint
        headers = [
            (":method", "POST"),
            (":scheme", "https" if endpoint.tls else "http"),
            (":path", path),
            (":authority", str(endpoint)),
            ("te", "trailers"),
            ("content-type", "application/grpc"),
            *self.headers,
        ]
        if token is not None:
            if not (token.isascii() and token.isprintable()):
                raise ServiceError(Code.UNAUTHENTICATED, "the token is not printable ASCII")
            headers.append(("authorization", f"Bearer {token}"))
        if timed:
            # The whole timeout and not what is left of it: a header that repeats costs one byte.
            headers.append(("grpc-timeout", encode_timeout(self.timeout)))
            headers += self._trace_headers().items()
        return headers


@attrs.frozen
class Channels:
    """A process's outbound connections. Each is made at its first call, and again after a loss."""

    bridge: Bridge
    settings: ChannelSettings
    credentials: Credentials
    _trace_headers: TraceHeaders
    _connectors: dict[tuple[Endpoint, Keepalive], _Connector] = attrs.field(factory=dict)

    def to(self, endpoint: Endpoint, keepalive: Keepalive | None = None) -> Channel:
        settings = self.settings
        key = endpoint, keepalive or Keepalive(settings.keepalive, settings.keepalive_timeout)
        if key not in self._connectors:
            self._connectors[key] = _Connector(self.bridge, settings, *key)
        timeout = settings.request_timeout
        return Channel(self._connectors[key], timeout, self.credentials, (), self._trace_headers)


@asynccontextmanager
async def open_channels(
    bridge: Bridge,
    settings: ChannelSettings,
    credentials: Credentials = ANONYMOUS,
    trace_headers: TraceHeaders = dict,
) -> AsyncIterator[Channels]:
    """`trace_headers` is called in the caller's task, for each call that has a timeout."""
    channels = Channels(bridge, settings, credentials, trace_headers)
    try:
        yield channels
    finally:
        with trio.CancelScope(shield=True):
            for connector in channels._connectors.values():
                await bridge.run(connector.disconnect)
