"""One HTTP/2 connection, on the bridge's thread: grpclib's, with our own settings and shutdown."""

import asyncio
import math
import socket
from collections.abc import Callable
from contextlib import suppress
from typing import Any, cast

from grpclib import protocol
from grpclib.config import Configuration
from h2.config import H2Configuration
from h2.connection import H2Connection
from h2.errors import ErrorCodes
from h2.events import ConnectionTerminated, StreamReset
from h2.settings import SettingCodes, Settings

from thumbtrio.rpc.endpoints import Keepalive
from thumbtrio.rpc.link import ClientLink, Headers, Listener, NotBegun, ServerLink
from thumbtrio.runtime.bridge import Bridge

# Flow-control windows. A client's fits most photographs; a server's bounds its memory per call.
_CLIENT_WINDOW, _SERVER_WINDOW = 2**22, 2**20
# Far more than a stream's, so that streams which nobody reads do not starve the others.
_CONNECTION_WINDOW = 2**28
_SETTINGS = {
    SettingCodes.MAX_CONCURRENT_STREAMS: 4096,
    SettingCodes.MAX_HEADER_LIST_SIZE: 2**16,
    SettingCodes.ENABLE_PUSH: 0,
}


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
        """A graceful close waits for the peer, and grpclib closes because the peer is gone."""
        self.flush()
        self.raw.abort()


class Connection(protocol.H2Protocol, protocol.AbstractHandler):
    """A server's connection if it has `on_request`, which returns the new link's listener."""

    h2: H2Connection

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
        window = _CLIENT_WINDOW if self.h2_config.client_side else _SERVER_WINDOW
        sizes = {SettingCodes.INITIAL_WINDOW_SIZE: window, SettingCodes.MAX_FRAME_SIZE: window // 4}
        self.h2.local_settings = Settings(self.h2_config.client_side, _SETTINGS | sizes)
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
        """h2 refuses every frame after a GOAWAY, though a graceful one lets calls finish."""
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
