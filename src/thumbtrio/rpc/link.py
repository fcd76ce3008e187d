"""One HTTP/2 stream, on the bridge's thread. Only this and `connection` use grpclib's internals.

We use grpclib's protocol layer, for its flow control and keepalive, and not the calls built on it.
Those lose their place when a read is cancelled, and drop a finished response that a reset follows.
Here nothing waits to read: bytes go to Trio as they arrive, and HTTP/2's window bounds them.
"""

import asyncio
from collections.abc import Callable
from typing import Protocol, cast

from grpclib import protocol
from grpclib.client import _H2_TO_GRPC_STATUS_MAP
from grpclib.metadata import decode_grpc_message, encode_grpc_message
from h2.connection import H2Connection
from h2.errors import ErrorCodes
from h2.exceptions import H2Error, NoAvailableStreamIDError

from thumbtrio.core.errors import Code, ServiceError
from thumbtrio.runtime.bridge import Bridge

Headers = list[tuple[str, str]]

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


class Owner(Protocol):
    """What a link needs of its connection."""

    bridge: Bridge
    connection: protocol.Connection
    processor: protocol.EventsProcessor
    h2: H2Connection
    transport: asyncio.Transport
    retired: bool


class Link(protocol.Stream):
    """One stream. A single task writes for it, so a message is never left half sent."""

    listener: Listener
    release: Callable[[], None] | None = None

    def __init__(self, owner: Owner, stream_id: int | None = None) -> None:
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
            # These form reference cycles, which would keep unread bytes until a garbage collection.
            del self.release, self.buffer, self.listener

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
