"""A ledger kept as small objects in any Storage, so that workers need share no disk.

    <home>/by-name/<source below the root>/<summary>.v2.json
    <home>/by-hash/<hash of the source>/...     where the name is too long, or is no safe path
    <home>/by-content/<digest>/<hash of the source>.v2.json     holds the source's address

A record's name is its summary, so a scan lists the ledger. It reads only records that are filed by
hash, have a summary too long for a name, or are still of version 1. Saving migrates those.
"""

import base64
import binascii
import hashlib
import re
from collections.abc import AsyncGenerator, Mapping, Sequence
from contextlib import aclosing, suppress

import orjson

from thumbtrio.core.addresses import Resource, canonical, escape_path, unescape_path
from thumbtrio.core.errors import Code, ServiceError
from thumbtrio.records import Ledger
from thumbtrio.records.digests import is_summary, summarise
from thumbtrio.records.encoding import VERSION, decode, decode_version_1, encode, filed_under
from thumbtrio.records.record import Entry, Record, merged
from thumbtrio.runtime.tasks import gather
from thumbtrio.storage import Storage, WriteOptions

_SUFFIX = f".v{VERSION}.json"
_ANY_VERSION = re.compile(r"\.v(\d+)\.json\Z")
_LONG = "long."  # Starts a name that is only a hash of the summary.
_MAX_KEY_BYTES = 1024
_MAX_FOLDER_BYTES = 880
_MAX_SEGMENT_BYTES = 255
_MAX_RECORD_BYTES = 2**20
_CACHED = 4096
_READS_AT_ONCE = 64
_SAME_CONTENT = 4
_PRIVATE = WriteOptions(mode=0o600)  # Records name every source.


class BucketLedger(Ledger):
    """The records of the sources below `root`, kept below `home`. Both end in `/`."""

    def __init__(self, storage: Storage, home: str, root: str) -> None:
        self._storage = storage
        self._root = root
        self._by_name = home + "by-name/"
        self._by_hash = home + "by-hash/"
        self._by_content = home + "by-content/"
        # A worker reads back what it has just written, and a version of an object never changes.
        self._written: dict[Resource, bytes] = {}

    async def load(self, source: str) -> Record:
        source = canonical(source)
        for _ in range(3):
            found = await gather(self._read_part, await self._objects_in(self._folder(source)))
            if None not in found:  # Else one was replaced since the listing.
                return merged(source, filed_under(source, filter(None, found)))
        raise ServiceError(Code.ABORTED, f"the record of {source} keeps changing")

    async def load_many(self, sources: Sequence[str]) -> Sequence[Record]:
        return await gather(self.load, sources, limit=_READS_AT_ONCE)

    async def save(self, before: Record, after: Record) -> Mapping[Entry, ServiceError]:
        """The new object is written before the old ones go, so a crash leaves both."""
        old_index, new_index = self._index_of(before), self._index_of(after)
        if old_index and old_index != new_index:
            await self._storage.delete(old_index)
        address = None if after.empty else self._address_of(after)
        if address:
            await self._write(address, encode(after))
        await gather(self._storage.delete, [str(p) for p in before.parts if p != address])
        if new_index and (new_index != old_index or before.untidy):
            await self._write(new_index, orjson.dumps(after.source))
        return {}

    async def find_content(self, digest: str) -> Sequence[Record]:
        records = []
        for stored in await self._objects_in(f"{self._by_content}{digest[:32]}/", _SAME_CONTENT):
            with suppress(orjson.JSONDecodeError):
                records.append(await self.load(str(orjson.loads(await self._read(stored) or b""))))
        return [record for record in records if record.digest == digest]

    async def summaries(self, prefix: str) -> AsyncGenerator[Sequence[tuple[str, bytes]], None]:
        folder = self._folder(prefix.rpartition("/")[0])
        for start in folder if folder.startswith(self._by_name) else self._by_name, self._by_hash:
            async with aclosing(self._list(start)) as pages:
                async for objects in pages:
                    page = await self._summarise(objects)
                    yield [item for item in page if item[0].startswith(prefix)]

    async def _summarise(self, objects: Sequence[Resource]) -> list[tuple[str, bytes]]:
        page, to_read = [], []
        for stored in objects:
            folder, _, name = stored.address.rpartition("/")
            if folder.startswith(self._by_name) and (summary := _summary_in(name)):
                page.append((self._root + folder[len(self._by_name) :], summary))
            else:
                to_read.append(stored)
        parts = await gather(self._read_part, to_read, limit=_READS_AT_ONCE)
        return page + [(part.source, summarise(part)) for part in parts if part and part.source]

    def _folder(self, source: str) -> str:
        source = canonical(source)
        if source.startswith(self._root):
            relative = source.removeprefix(self._root)
            folder = f"{self._by_name}{relative}/"
            if _is_plain_path(relative) and _length(folder) <= _MAX_FOLDER_BYTES:
                return folder
        return f"{self._by_hash}{_hash(source.encode())}/"

    def _address_of(self, record: Record) -> str:
        folder, summary = self._folder(record.source), summarise(record)
        name = base64.urlsafe_b64encode(summary).decode().rstrip("=") + _SUFFIX
        if len(name) > min(_MAX_SEGMENT_BYTES, _MAX_KEY_BYTES - _length(folder)):
            name = _LONG + _hash(summary) + _SUFFIX
        return folder + name

    def _index_of(self, record: Record) -> str | None:
        if record.empty or not record.facts:
            return None
        return f"{self._by_content}{record.digest[:32]}/{_hash(record.source.encode())}{_SUFFIX}"

    async def _list(self, prefix: str, deep: bool = True) -> AsyncGenerator[list[Resource], None]:
        async with aclosing(self._storage.list(prefix, None if deep else lambda _: False)) as pages:
            async for page in pages:
                for address, reason in page.unreadable.items():
                    raise ServiceError(Code.UNAVAILABLE, f"cannot list {address}: {reason}")
                yield [stored for stored in page.objects if _is_record(stored.address)]

    async def _objects_in(self, folder: str, at_most: int | None = None) -> list[Resource]:
        found: list[Resource] = []
        async with aclosing(self._list(folder, deep=False)) as pages:
            async for page in pages:
                found += [stored for stored in page if "/" not in stored.address[len(folder) :]]
                if at_most and len(found) >= at_most:
                    break
        return found[:at_most]

    async def _read_part(self, stored: Resource) -> Record | None:
        if (data := await self._read(stored)) is None:
            return None
        read = decode if stored.address.endswith(_SUFFIX) else decode_version_1
        return read(data, stored.address)

    async def _read(self, stored: Resource) -> bytes | None:
        try:
            return self._written.get(stored) or await self._storage.read(stored, _MAX_RECORD_BYTES)
        except ServiceError as error:
            if error.code is not Code.NOT_FOUND:
                raise
            return None

    async def _write(self, address: str, data: bytes) -> None:
        self._written[await self._storage.write(address, data, "application/json", _PRIVATE)] = data
        if len(self._written) > _CACHED:
            del self._written[next(iter(self._written))]


def _is_record(address: str) -> bool:
    """Raises ServiceError for a record of a later release."""
    version = _ANY_VERSION.search(address[-20:])
    if version and int(version[1]) > VERSION:
        raise ServiceError(
            Code.FAILED_PRECONDITION,
            f"{address} has format version {version[1]}, but this release reads up to "
            f"{VERSION}: upgrade thumbtrio",
        )
    return bool(version)


def _summary_in(name: str) -> bytes | None:
    if name.endswith(_SUFFIX) and not name.startswith(_LONG):
        with suppress(binascii.Error):
            summary = base64.urlsafe_b64decode(name.removesuffix(_SUFFIX) + "==")
            return summary if is_summary(summary) else None
    return None


def _hash(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


def _is_plain_path(escaped: str) -> bool:
    """Whether every kind of storage would list this path exactly as it is spelled here."""
    path = unescape_path(escaped)
    return (
        path.isprintable()
        and escape_path(path) == escaped
        and all(
            segment not in (b"", b".", b"..") and len(segment) <= _MAX_SEGMENT_BYTES
            for segment in path.encode().split(b"/")
        )
    )


def _length(address: str) -> int:
    return len(unescape_path(address).encode(errors="surrogateescape"))
