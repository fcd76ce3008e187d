"""The file that a decoder is given when its source is read in part."""

import io
from collections.abc import Callable
from typing import TYPE_CHECKING

from thumbtrio.rendering.blocks import (
    BLOCK_BYTES,
    MAX_PASSES,
    MAX_REQUEST,
    BlockCache,
    count_blocks,
    extent,
)
from thumbtrio.rendering.protocol import Limits

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

_MAX_READ_AHEAD = 16  # Blocks.


class OpenedSource:
    """`fetch` gives the bytes of a run of blocks. The byte limit bounds what it is asked for.

    A library may swallow the error of a read, or take it for damage, so `error` keeps it.
    """

    def __init__(self, size: int, fetch: Callable[[range], bytes], limits: Limits) -> None:
        self.size = size
        self.error: Exception | None = None
        self._fetch, self._limits = fetch, limits
        self._cache = BlockCache()
        self._lengths: dict[int, int] = {}  # Of every block fetched.
        self._total = 0
        self._last = range(0)

    def open(self) -> io.BufferedReader:
        """A file of its own, at the start. Closing it closes nothing else."""
        return io.BufferedReader(_File(self))

    def read(self, start: int, length: int) -> memoryview:
        """At least one byte, unless at the end, and no further than the end of a block."""
        if self.error:
            raise self.error
        if start >= self.size or not length:
            return memoryview(b"")
        number, offset = divmod(start, BLOCK_BYTES)
        if self._cache.missing(range(number, number + 1)):
            try:
                self._load(number, count_blocks(offset + length))
            except Exception as error:
                self.error = error
                raise
        return memoryview(self._cache[number])[offset : offset + length]

    def _load(self, first: int, count: int) -> None:
        # Each request is a round trip, so they grow while the decoder reads straight on.
        if first == self._last.stop:
            count = max(count, min(2 * len(self._last), _MAX_READ_AHEAD))
        stop = min(first + min(count, MAX_REQUEST), count_blocks(self.size))
        self._last = blocks = self._cache.missing(range(first, stop))[0]
        self._lengths |= {n: extent(range(n, n + 1), self.size)[1] for n in blocks}
        self._total += extent(blocks, self.size)[1]
        needed = max(sum(self._lengths.values()), -(-self._total // MAX_PASSES))
        self._limits.check("source_bytes", needed, "at least {:,} bytes of the file must be read")
        self._cache.put(blocks, self._fetch(blocks))


class _File(io.RawIOBase):
    def __init__(self, source: OpenedSource) -> None:
        self._source, self._position = source, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset + (0, self._position, self._source.size)[whence]
        if position < 0:
            raise ValueError("an offset lies before the start of the file")
        self._position = position
        return position

    def readinto(self, buffer: "WriteableBuffer") -> int:
        target = memoryview(buffer).cast("B")
        data = self._source.read(self._position, len(target))
        target[: len(data)] = data
        self._position += len(data)
        return len(data)

    def readall(self) -> bytes:
        whole = io.BytesIO()
        while data := self._source.read(self._position, self._source.size):
            self._position += whole.write(data)
        return whole.getvalue()
