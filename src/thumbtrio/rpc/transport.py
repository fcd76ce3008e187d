"""HTTP/2 connections and streams, on the bridge's thread. Only this module knows grpclib's insides.

We use grpclib's protocol layer, for its flow control and keepalive, and not the calls built on it.
Those lose their place when a read is cancelled, and drop a finished response that a reset follows.
Here nothing waits to read: bytes go to Trio as they arrive, and HTTP/2's window bounds them.
"""

import asyncio
import math
import socket
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Protocol, cast

from grpclib import protocol
from grpclib.client import _H2_TO_GRPC_STATUS_MAP
from grpclib.config import Configuration
from grpclib.metadata import decode_grpc_message, encode_grpc_message
from h2.config import H2Configuration
from h2.connection import H2Connection
from h2.errors import ErrorCodes
from h2.events import ConnectionTerminated, StreamReset
from h2.exceptions import H2Error, NoAvailableStreamIDError
from h2.settings import SettingCodes, Settings

from thumbtrio.errors import Code, ServiceError
from thumbtrio.rpc.bridge import Bridge
from thumbtrio.rpc.endpoints import Keepalive

Headers = list[tuple[str, str]]

_STREAM_WINDOW = 2**20
# Far more than a stream's, so that streams which nobody reads do not starve the others.
_CONNECTION_WINDOW = 2**28
_SETTINGS = {
    SettingCodes.INITIAL_WINDOW_SIZE: _STREAM_WINDOW,
    SettingCodes.MAX_FRAME_SIZE: _STREAM_WINDOW // 4,
    SettingCodes.MAX_CONCURRENT_STREAMS: 4096,
    SettingCodes.MAX_HEADER_LIST_SIZE: 2**16,
    SettingCodes.ENABLE_PUSH: 0,
}
_RESPONSE_HEADERS = [(":status", "200"), ("content-type", "application/grpc")]
_CODES = {str(code.value): code for code in Code}
_MAX_STATUS_MESSAGE = 2000  # once escaped; clients refuse trailers of 8 KiB


class NotBegun(ServiceError):
    """The server did nothing for this call, so it is safe to make it again."""


class Listener(Protocol):
    """The Trio end of a link. These are called on Trio's thread."""

    def on_data(self, data: bytes) -> None: ...

    def on_end(self, error: ServiceError | None) -> None:
        """The peer will send no more. With an error, the stream is dead as well."""


class Link(protocol.Stream):
    """One stream. A single task writes for it, so a message is never left half sent."""

    listener: Listener
    release: Callable[[], None] | None = None

    def __init__(self, owner: "Connection", stream_id: int | None = None) -> None:
        self._owner = owner
        self._to_trio = owner.bridge.to_trio
        self._outbox: list[bytes] = []
        self._ending = False
        self._closed = False
        self._writer: asyncio.Task[None] | None = None
        self._on_drained: list[Callable[[], None]] = []
        self._uncredited = 0
        super().__init__(owner.connection, owner.h2, owner.transport, stream_id=stream_id)

    def write(self, data: bytes) -> None:
        if not self._closed:
            self._outbox.append(data)
            self._start_writer()

    def when_drained(self, callback: Callable[[], None]) -> None:
        """Call back on Trio's thread once all is written, or never will be."""
        if self._writer:
            self._on_drained.append(callback)
        else:
            self._to_trio(callback)

    def credit(self, size: int) -> None:
        """Let the peer send this much more."""
        if not self._closed and not self.connection.is_closing():
            self._uncredited -= size
            self.connection.ack(cast(int, self.id), size)

    def close(self, reset: ErrorCodes | None = ErrorCodes.CANCEL) -> None:
        if self._closed:
            return
        self._closed = True
        if self._writer:
            self._writer.cancel()
        self._drained()
        if self.release:
            if reset is not None and self.closable:
                self.reset_nowait(reset)
                self.connection.flush()
            self.release()

    def _start_writer(self) -> None:
        if not (self._writer or self._closed):
            self._writer = self._owner.bridge.loop.create_task(self._run_writer())

    async def _run_writer(self) -> None:
        try:
            await self._write_all()
        except (H2Error, AttributeError):  # grpclib deletes a closed connection's attributes
            self.__terminated__("Connection lost")
        else:
            self._drained()

    async def _write_all(self) -> None:
        raise NotImplementedError

    def _take_outbox(self) -> bytes:
        data, self._outbox = b"".join(self._outbox), []
        return data

    def _drained(self) -> None:
        self._writer = None
        while self._on_drained:
            self._to_trio(self._on_drained.pop())

    # grpclib calls the rest, taking this object for the stream's buffer too.

    def init_stream(self, stream_id: int, connection: protocol.Connection) -> None:
        self.id = stream_id
        self.buffer = cast(protocol.Buffer, self)

    def add(self, data: bytes, ack_size: int) -> None:
        self._uncredited += ack_size
        if padding := ack_size - len(data):
            self.credit(padding)
        self._to_trio(self.listener.on_data, data)

    def unacked_size(self) -> int:
        return self._uncredited

    def __terminated__(self, reason: str) -> None:
        self._finish(ServiceError(Code.UNAVAILABLE, reason))

    def _finish(self, error: ServiceError | None) -> None:
        if not self._closed:
            self._to_trio(self.listener.on_end, error)
            self.close()


class ClientLink(Link):
    def open(self, headers: Headers, data: bytes, end: bool) -> None:
        self._request_headers, self._ending = headers, end
        self.write(data)

    def half_close(self) -> None:
        self._ending = True
        self.write(b"")

    async def _write_all(self) -> None:
        if self.id is None:
            processor = self._owner.processor
            try:
                self.release = await self.send_request(self._request_headers, _processor=processor)
            except NoAvailableStreamIDError:
                self._owner.retired = True
            if self._owner.retired:
                self.__terminated__("Connection lost", NotBegun)
                return
        while self._outbox:
            if data := self._take_outbox():
                await self.send_data(data, end_stream=self._ending)
            elif self._ending:
                await self.end()

    def add(self, data: bytes, ack_size: int) -> None:
        if self.headers and self.headers[0] == _RESPONSE_HEADERS[0]:
            super().add(data, ack_size)
        else:  # a proxy's error page
            self._uncredited += ack_size
            self.eof()

    def eof(self) -> None:
        self._finish(_status_error(dict([*(self.headers or ()), *(self.trailers or ())])))

    def __terminated__(self, reason: str, kind: type[ServiceError] = ServiceError) -> None:
        self._finish(
            kind(Code.UNAVAILABLE, f"{dict(self._request_headers)[':authority']}: {reason}")
        )


class ServerLink(Link):
    _responded = False

    def finish(self, error: ServiceError | None, data: bytes = b"") -> None:
        self._ending, self._error = True, error
        self.write(data)

    async def _write_all(self) -> None:
        while data := self._take_outbox():
            if not self._responded:
                self._responded = True
                await self.send_headers(_RESPONSE_HEADERS)
            await self.send_data(data)
        if self._ending:
            headers = [] if self._responded else _RESPONSE_HEADERS
            await self.send_headers(headers + _status_headers(self._error), end_stream=True)
            self._writer = None
            # Only a refused request is cut short: some clients take any reset for a failure.
            self.close(ErrorCodes.NO_ERROR if self._error else None)

    def eof(self) -> None:
        self._to_trio(self.listener.on_end, None)


def _status_headers(error: ServiceError | None) -> Headers:
    if error is None:
        return [("grpc-status", "0")]
    text = error.message[:_MAX_STATUS_MESSAGE].encode(errors="backslashreplace").decode()
    while len(escaped := encode_grpc_message(text)) > _MAX_STATUS_MESSAGE:
        text = text[: len(text) // 2]
    return [("grpc-status", str(error.code.value)), ("grpc-message", escaped)]


def _status_error(headers: dict[str, str]) -> ServiceError | None:
    if (status := headers.get("grpc-status")) == "0":
        return None
    if status is not None:
        code = _CODES.get(status, Code.UNKNOWN)
        return ServiceError(code, decode_grpc_message(headers.get("grpc-message", "")) or code.name)
    http_status = headers.get(":status", "")
    known = _H2_TO_GRPC_STATUS_MAP.get(http_status)
    code = Code(known.value) if known else Code.UNKNOWN
    return ServiceError(code, f"the reply is not gRPC (HTTP status {http_status})")


class _CorkedTransport:
    """Sends what one turn of the loop wrote in one system call. grpclib writes frame by frame."""

    def __init__(self, transport: asyncio.Transport, loop: asyncio.AbstractEventLoop) -> None:
        self.raw = transport
        self.is_closing = transport.is_closing
        self._loop = loop
        self._pending: list[bytes] = []

    def write(self, data: bytes) -> None:
        if not self._pending:
            self._loop.call_soon(self.flush)
        self._pending.append(data)

    def flush(self) -> None:
        data, self._pending = b"".join(self._pending), []
        if not self.is_closing():
            self.raw.write(data)

    def close(self) -> None:
        """A polite close waits for the peer, and grpclib closes because the peer is gone."""
        self.flush()
        self.raw.abort()


class Connection(protocol.H2Protocol, protocol.AbstractHandler):
    """A server's connection if it has `on_request`, which returns the new link's listener."""

    def __init__(
        self,
        bridge: Bridge,
        keepalive: Keepalive,
        on_request: Callable[[ServerLink, Headers], Listener] | None = None,
    ) -> None:
        self.bridge = bridge
        self.lost = asyncio.Event()
        self.made = False
        self.retired = False  # It finishes the calls that it has, and begins no more.
        self.reads = 0
        self._tcp_idle = math.ceil(keepalive.tcp_idle)
        self._on_request = on_request
        self._pong = asyncio.Event()
        config = Configuration(
            _keepalive_time=keepalive.interval,
            _keepalive_timeout=keepalive.timeout,
            _keepalive_permit_without_calls=on_request is not None,
            # By default grpclib stops pinging on a quiet stream, and so misses a frozen peer.
            _http2_max_pings_without_data=0,
            _http2_min_sent_ping_interval_without_data=keepalive.interval / 2,
        )
        h2_config = H2Configuration(
            client_side=on_request is None,
            header_encoding="latin-1",
            validate_inbound_headers=False,
            validate_outbound_headers=False,
            normalize_inbound_headers=False,
            normalize_outbound_headers=False,
        )
        super().__init__(self, config, h2_config)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        with suppress(OSError):  # already reset
            set_option = transport.get_extra_info("socket").setsockopt
            set_option(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            set_option(socket.SOL_SOCKET, socket.SO_KEEPALIVE, True)
            if hasattr(socket, "TCP_KEEPIDLE"):
                set_option(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, self._tcp_idle)
        self._corked = _CorkedTransport(cast(asyncio.Transport, transport), self.bridge.loop)
        self.transport = cast(asyncio.Transport, self._corked)
        self.h2 = _H2(self.h2_config)
        self.h2.local_settings = Settings(self.h2_config.client_side, _SETTINGS)
        self.h2.max_inbound_frame_size = self.h2.local_settings.max_frame_size
        self.h2.initiate_connection()
        self.h2.increment_flow_control_window(_CONNECTION_WINDOW)
        self.connection = _Peer(self)
        self.processor = _Processor(self, self.connection)
        self.connection.flush()
        self.connection.initialize()
        self.made = True

    def data_received(self, data: bytes) -> None:
        self.reads += 1
        if not self.lost.is_set():
            super().data_received(data)

    async def round_trip(self) -> None:
        """Return once the peer has read all that was written so far, or is gone."""
        if not self.lost.is_set() and not self.transport.is_closing():
            self._pong.clear()
            self.h2.ping(bytes(8))
            self.connection.flush()
            await self._pong.wait()

    async def close_when_idle(self) -> None:
        """Close once every stream has ended and the socket has taken what they wrote."""
        while not self.lost.is_set() and self.processor.streams:
            self.connection.stream_close_waiter.clear()
            await self.connection.stream_close_waiter.wait()
        if not self.lost.is_set():
            self._corked.flush()
            self._corked.raw.close()
            await self.lost.wait()

    def drop(self, reason: str = "Connection closed") -> None:
        self.processor.close(reason)

    # As grpclib's handler:

    def accept(self, stream: Any, headers: Headers, release_stream: Callable[[], None]) -> None:
        assert self._on_request
        stream.release = release_stream
        stream.listener = self._on_request(stream, headers)

    def cancel(self, stream: protocol.Stream) -> None:
        pass

    def close(self) -> None:
        self.retired = True
        for event in self.lost, self._pong, self.connection.write_ready:
            event.set()


class _Peer(protocol.Connection):
    def __init__(self, owner: Connection) -> None:
        super().__init__(owner.h2, owner.transport, config=owner.config)
        self._owner = owner

    def create_stream(self, *, stream_id: int | None = None, wrapper: object = None) -> ServerLink:
        return ServerLink(self._owner, stream_id)

    def ping_ack_process(self) -> None:
        super().ping_ack_process()
        self._owner._pong.set()


class _H2(H2Connection):
    def _receive_goaway_frame(self, frame: Any) -> tuple[list[Any], list[Any]]:
        """h2 refuses every frame after a GOAWAY, though a polite one lets calls finish."""
        event = ConnectionTerminated()
        event.error_code, event.last_stream_id = frame.error_code, frame.last_stream_id
        event.additional_data = frame.additional_data
        return [], [event]


class _Processor(protocol.EventsProcessor):
    handler: Connection

    def process_connection_terminated(self, event: ConnectionTerminated) -> None:
        if event.error_code:
            detail = (event.additional_data or b"")[:100].decode(errors="replace")
            self.close(f"Received GOAWAY with error {event.error_code} {detail}")
        elif self.handler.h2_config.client_side:
            self.handler.retired = True
            for stream_id, stream in list(self.streams.items()):
                if stream_id > (event.last_stream_id or 0):
                    cast(ClientLink, stream).__terminated__("The server is going away", NotBegun)

    def process_stream_reset(self, event: StreamReset) -> None:
        stream = self.streams.get(event.stream_id)
        if isinstance(stream, ClientLink) and event.error_code == ErrorCodes.REFUSED_STREAM:
            stream.__terminated__("The server is too busy", NotBegun)
        else:
            super().process_stream_reset(event)

    def process(self, event: Any) -> None:
        with suppress(NotImplementedError):  # HTTP/2 says to ignore frames of unknown types
            super().process(event)

    def close(self, reason: str = "Connection closed") -> None:
        self.connection.close()
        self.handler.close()
        # A copy, since each link leaves the table as it ends.
        for stream in list(self.streams.values()):
            stream.__terminated__(reason)
        self.processors = {}
