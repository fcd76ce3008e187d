"""The Trio end of a gRPC stream: whole messages in and out, with back-pressure both ways."""

import struct
import zlib
from collections import deque
from collections.abc import Callable
from typing import Any, Generic, Self, TypeVar

import trio
from google.protobuf.message import DecodeError

from thumbtrio.core.errors import Code, ServiceError
from thumbtrio.rpc.link import Link
from thumbtrio.runtime.bridge import Bridge

Received = TypeVar("Received")
Sent = TypeVar("Sent")

_PREFIX = struct.Struct(">BI")  # compressed, length
# A call to the other thread is costly, so flow control in both directions works in steps this big.
_FLOW_STEP = 2**15
_GZIP_OR_DEFLATE = 32 + zlib.MAX_WBITS


def frame(message: Any) -> bytes:
    payload: bytes = message.SerializeToString()
    return _PREFIX.pack(0, len(payload)) + payload


class _Inbox:
    """Bytes in the pieces that they came in, so that a large message is copied only once."""

    def __init__(self) -> None:
        self.size = 0
        self._pieces: deque[memoryview] = deque()

    def put(self, data: bytes) -> None:
        if data:
            self._pieces.append(memoryview(data))
            self.size += len(data)

    def take(self, size: int) -> bytes:
        self.size -= size
        taken = []
        while size:
            piece = self._pieces.popleft()
            if len(piece) > size:
                self._pieces.appendleft(piece[size:])
            taken.append(piece[:size])
            size -= len(taken[-1])
        return b"".join(taken)


class Stream(Generic[Received, Sent]):
    """One task may receive while others send. Cancelling either loses nothing."""

    _unreadable: Code

    def __init__(
        self, bridge: Bridge, link: Link, parse: Callable[[bytes], Received], max_bytes: int
    ) -> None:
        self._to_asyncio = bridge.to_asyncio
        self._link = link
        self._parse = parse
        self._max_bytes = max_bytes
        self._inbox = _Inbox()
        self._prefix: tuple[int, int] | None = None  # of a message that has not all arrived
        self._arrival = trio.lowlevel.ParkingLot()
        self._uncredited = 0
        self._unflushed = 0
        self._ended = False
        self._error: ServiceError | None = None

    async def receive(self) -> Received:
        """The next message. After the last, raises trio.EndOfChannel or a ServiceError."""
        await trio.lowlevel.checkpoint_if_cancelled()
        while (payload := self._take_payload()) is None:
            await self._wait_data()
        try:
            return self._parse(payload)
        except (DecodeError, ValueError) as error:
            raise ServiceError(self._unreadable, f"a message cannot be read: {error}") from None

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Received:
        try:
            return await self.receive()
        except trio.EndOfChannel:
            raise StopAsyncIteration from None

    async def send(self, message: Sent) -> None:
        """Queue a message, first waiting for a slow peer. `receive` tells of a dead stream."""
        if self._unflushed > _FLOW_STEP:
            await self.flush()
        await trio.lowlevel.checkpoint_if_cancelled()
        data = frame(message)
        self._unflushed += len(data)
        self._to_asyncio(self._link.write, data)

    async def flush(self) -> None:
        """Wait until what was sent has left for the peer, or the stream has died."""
        flushing, drained = self._unflushed, trio.Event()
        self._to_asyncio(self._link.when_drained, drained.set)
        await drained.wait()
        self._unflushed = max(0, self._unflushed - flushing)

    def on_data(self, data: bytes) -> None:
        self._inbox.put(data)
        self._uncredited += len(data)
        self._arrival.unpark_all()

    def on_end(self, error: ServiceError | None) -> None:
        self._ended, self._error = True, error
        self._arrival.unpark_all()

    async def _wait_data(self) -> None:
        if self._error:
            raise self._error
        if self._ended and (self._inbox.size or self._prefix):
            raise ServiceError(self._unreadable, "the stream ended in the middle of a message")
        if self._ended:
            raise trio.EndOfChannel
        if self._uncredited > _FLOW_STEP:
            self._to_asyncio(self._link.credit, self._uncredited)
            self._uncredited = 0
        await self._arrival.park()

    def _take_payload(self) -> bytes | None:
        if self._prefix is None:
            if self._inbox.size < _PREFIX.size:
                return None
            self._prefix = _PREFIX.unpack(self._inbox.take(_PREFIX.size))
        compressed, size = self._prefix
        self._check_size(size)
        if self._inbox.size < size:
            return None
        payload, self._prefix = self._inbox.take(size), None
        return self._decompress(payload) if compressed else payload

    def _decompress(self, payload: bytes) -> bytes:
        try:
            payload = zlib.decompressobj(_GZIP_OR_DEFLATE).decompress(payload, self._max_bytes + 1)
        except zlib.error:
            raise ServiceError(Code.UNIMPLEMENTED, "compression must be gzip or deflate") from None
        self._check_size(len(payload))
        return payload

    def _check_size(self, size: int) -> None:
        if size > self._max_bytes:
            reason = f"a message is over the limit of {self._max_bytes} bytes"
            raise ServiceError(Code.RESOURCE_EXHAUSTED, reason)
