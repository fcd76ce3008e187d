"""/api/events: each change, as a server-sent event. A reader that falls behind is cut off."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

import trio
from starlette.exceptions import HTTPException
from starlette.types import Receive, Send

MAX_STREAMS = 64
MAX_BEHIND = 4096
HEARTBEAT = 10


class Events:
    def __init__(self) -> None:
        self._readers: set[trio.MemorySendChannel[bytes]] = set()
        self._streams = 0

    def publish(self, body: str) -> None:
        """Never waits."""
        frame = f"data: {body}\n\n".encode()
        for reader in list(self._readers):
            try:
                reader.send_nowait(frame)
            except trio.WouldBlock:
                self._readers.remove(reader)
                reader.close()

    def end_streams(self) -> None:
        """Each still gets what was published before."""
        while self._readers:
            self._readers.pop().close()

    @contextmanager
    def subscribe(self) -> Iterator[trio.MemoryReceiveChannel[bytes]]:
        if self._streams >= MAX_STREAMS:
            raise HTTPException(503, "Too many streams are open")
        reader, frames = trio.open_memory_channel[bytes](MAX_BEHIND)
        self._readers.add(reader)
        self._streams += 1
        try:
            yield frames
        finally:
            self._readers.discard(reader)
            self._streams -= 1


async def relay(frames: trio.MemoryReceiveChannel[bytes], receive: Receive, send: Send) -> None:
    """The body of a response, until the frames end or the client leaves."""

    async def write_frames() -> None:
        ready = [b"retry: 1000\n\n"]
        with suppress(trio.EndOfChannel):
            while True:
                await send(
                    {"type": "http.response.body", "body": b"".join(ready), "more_body": True}
                )
                ready = [b": ping\n\n"]
                with trio.move_on_after(HEARTBEAT):
                    ready = [await frames.receive()]
                waiting = frames.statistics().current_buffer_used
                ready += [frames.receive_nowait() for _ in range(waiting)]
        nursery.cancel_scope.cancel()

    async with trio.open_nursery() as nursery:
        nursery.start_soon(write_frames)
        while (await receive())["type"] != "http.disconnect":
            pass
        nursery.cancel_scope.cancel()
    await send({"type": "http.response.body"})
