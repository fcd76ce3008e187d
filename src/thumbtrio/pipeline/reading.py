"""One version of a source, read whole, or opened so that a decoder can ask for parts of it."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Self

import attrs
import trio
from blake3 import blake3

from thumbtrio.core.addresses import Resource
from thumbtrio.core.errors import Code, ServiceError
from thumbtrio.pipeline.eligibility import extension_of
from thumbtrio.pipeline.job_state import JobError
from thumbtrio.pipeline.observer import Stage
from thumbtrio.records.record import Record
from thumbtrio.rendering.blocks import BlockCache, count_blocks, extent, requests_for
from thumbtrio.rendering.formats import SourceFormat, find_format
from thumbtrio.storage import Storage

_HASHED_IN_A_THREAD = 2**22


class SourceChanged(Exception):
    """The version that the visit found is gone already."""


class ReadFailed(Exception):
    def __init__(self, error: JobError) -> None:
        self.error = error


@contextmanager
def reading() -> Iterator[None]:
    """Sets the errors of a source's storage apart from those of the thumbnails'."""
    try:
        yield
    except ServiceError as error:
        if error.code is Code.NOT_FOUND:
            raise SourceChanged from None
        raise ReadFailed(JobError.of(Stage.DOWNLOAD, error)) from error


class Parts:
    """The blocks of one version. Reads raise SourceChanged or ReadFailed.

    A decoder that is given the same size and the same blocks makes the same thumbnail. A sample
    names the blocks that were read, with their digest: `0+2,907+1:HEX`.
    """

    def __init__(self, storage: Storage, version: Resource) -> None:
        self.size = version.size
        self._storage, self._version = storage, version
        self._cache = BlockCache()
        self._digests: dict[int, bytes] = {}

    @classmethod
    async def open(cls, storage: Storage, version: Resource) -> Self | None:
        """Reads the first block. None if the storage has no ranges to give."""
        parts = cls(storage, version)
        with reading():
            try:
                await parts._load(range(1))
            except ServiceError as error:
                if error.code is Code.UNIMPLEMENTED:
                    return None
                raise
        return parts

    async def read(self, blocks: range) -> bytes:
        with reading():
            for request in self._cache.missing(blocks):
                await self._load(request)
        return b"".join(self._cache[number] for number in blocks)

    def sample(self) -> str:
        return self._sample_of(sorted(self._digests))

    async def has(self, sample: str) -> bool:
        """Whether this version has the same bytes in those blocks."""
        every = range(count_blocks(self.size))
        runs = re.findall(r"(\d+)\+(\d+)", sample)
        numbers = [number for first, count in runs for number in every[int(first) :][: int(count)]]
        for request in requests_for(number for number in numbers if number not in self._digests):
            await self.read(request)
        return sample == self._sample_of(numbers)

    def _sample_of(self, numbers: list[int]) -> str:
        runs = ",".join(f"{run.start}+{len(run)}" for run in requests_for(numbers))
        return f"{runs}:{blake3(b''.join(map(self._digests.__getitem__, numbers))).hexdigest()}"

    async def _load(self, blocks: range) -> None:
        start, length = extent(blocks, self.size)
        data = await self._storage.read_range(self._version, start, length)
        if len(data) != length:
            raise ServiceError(Code.UNAVAILABLE, f"storage sent {len(data):,} of {length:,} bytes")
        self._cache.put(blocks, data)
        self._digests |= {number: blake3(self._cache[number]).digest() for number in blocks}


@attrs.frozen
class Content:
    """`digest` is blank where no ledger would keep it. Of parts, it covers the size and ends."""

    data: bytes | Parts = attrs.field(repr=False)
    extension: str
    format: SourceFormat | None
    digest: str

    @classmethod
    async def whole(cls, source: Resource, data: bytes, with_digest: bool) -> Self:
        extension = extension_of(source.address)
        format = find_format(data, extension)
        hasher = blake3()
        if format and format.with_extension:  # Under another name, these bytes may look different.
            hasher = blake3(derive_key_context=format.name)
        if with_digest and len(data) < _HASHED_IN_A_THREAD:
            hasher.update(data)
        elif with_digest:
            await trio.to_thread.run_sync(hasher.update, data)
        return cls(data, extension, format, hasher.hexdigest() if with_digest else "")

    @classmethod
    async def in_part(cls, source: Resource, parts: Parts, with_digest: bool) -> Self:
        extension, head = extension_of(source.address), await parts.read(range(1))
        format = find_format(head, extension)
        hasher = blake3(head, derive_key_context=f"{parts.size} bytes of {format and format.name}")
        if format and with_digest:
            hasher.update(await parts.read(range(count_blocks(parts.size))[-1:]))
        return cls(parts, extension, format, hasher.hexdigest() if with_digest else "")

    def sample(self) -> str:
        """What a thumbnail that is made now depends on, beyond the digest."""
        return self.data.sample() if self.digest and isinstance(self.data, Parts) else ""

    async def has(self, sample: str) -> bool:
        """Whether a thumbnail with that sample, of a source with this digest, is ours too."""
        return not isinstance(self.data, Parts) or await self.data.has(sample)

    async def is_that_of(self, record: Record) -> bool:
        """Whether the record's facts and thumbnails hold for this version too."""
        if self.digest != record.digest:
            return False
        samples = {e.sample for e in record.entries if e.source_identity == record.identity}
        return all([await self.has(sample) for sample in sorted(samples) or [""]])
