"""A ledger kept as small objects in any Storage, so that workers need share no disk.

    <home>/by-name/<source below the root>/<key>.<request digest><result digest>.v1.json
    <home>/by-hash/<hash of the source>/...        where the name is too long, or is no safe path

A record's name holds its seal, so a scan lists the ledger and reads only what is filed by hash.
"""

import hashlib
import re
from collections.abc import AsyncGenerator, Mapping, Sequence
from contextlib import aclosing
from typing import Any, TypeVar

import attrs
import orjson

from thumbtrio.core.addresses import Resource, canonical, escape_path, unescape_path
from thumbtrio.core.errors import Code, ServiceError
from thumbtrio.records.values import Association, Failure, RecordDigest
from thumbtrio.runtime.tasks import gather
from thumbtrio.storage import Storage

K = TypeVar("K")
V = TypeVar("V")

VERSION = 1

_NAME = re.compile(r"(?P<key>[^/]+)\.(?P<digests>[0-9a-f]{32})\.v1\.json")
_ANY_VERSION = re.compile(r"\.v(\d+)\.json\Z")
_FAILURE = "failure_"
_MAX_FOLDER_BYTES = 880  # S3's 1,024 for a key, less room for a record's name.
_MAX_SEGMENT_BYTES = 255
_MAX_RECORD_BYTES = 2**20
_REMEMBERED = 4096
_READS_AT_ONCE = 64


@attrs.frozen
class _Entry:
    """What the listing alone says of a record."""

    stored: Resource
    folder: str
    key: str
    digests: bytes

    @property
    def failed(self) -> bool:
        return self.key.startswith(_FAILURE)


class BucketLedger:
    """The records of the sources below `root`, kept below `home`. Both end in `/`."""

    def __init__(self, storage: Storage, home: str, root: str) -> None:
        self._storage = storage
        self._root = root
        self._by_name = home + "by-name/"
        self._by_hash = home + "by-hash/"
        # A worker reads back what it has just written. A version of an object never changes.
        self._written: dict[Resource, bytes] = {}
        # And it lists before it writes. What this misses, the next `find` tidies away.
        self._listed: dict[str, list[_Entry]] = {}

    async def find(self, target: str) -> Sequence[Association]:
        target = canonical(target)
        records = await self._read_records(target, failed=False)
        return [Association.from_stored(target, key, value) for key, value in records.items()]

    async def add(self, association: Association) -> None:
        await self._store(association)

    async def remove(self, associations: Sequence[Association]) -> Sequence[ServiceError | None]:
        try:
            await self._erase(associations)
        except ServiceError as error:
            return [error] * len(associations)
        return [None] * len(associations)

    async def find_failures(self, source: str) -> Sequence[Failure]:
        records = await self._read_records(source, failed=True)
        return [Failure.from_stored(value) for value in records.values()]

    async def add_failure(self, failure: Failure) -> None:
        await self._store(failure)

    async def remove_failures(self, failures: Sequence[Failure]) -> None:
        await self._erase(failures)

    async def seals(self, prefix: str) -> AsyncGenerator[Sequence[RecordDigest], None]:
        folder = self._folder(prefix.rpartition("/")[0])
        start = folder if folder.startswith(self._by_name) else self._by_name
        async with aclosing(self._list(start)) as pages:
            async for entries in pages:
                sources = [self._root + entry.folder[len(self._by_name) : -1] for entry in entries]
                yield _seals(prefix, sources, entries)
        async with aclosing(self._list(self._by_hash)) as pages:
            async for entries in pages:
                for first in range(0, len(entries), _READS_AT_ONCE):
                    some = entries[first : first + _READS_AT_ONCE]
                    values = await gather(self._read, some)
                    yield _seals(prefix, [(v or {}).get("filed_under", "") for v in values], some)

    def _folder(self, source: str) -> str:
        source = canonical(source)
        if source.startswith(self._root):
            folder = f"{self._by_name}{source.removeprefix(self._root)}/"
            if _is_plain_path(source.removeprefix(self._root)) and _fits(folder):
                return folder
        return f"{self._by_hash}{hashlib.sha256(source.encode()).hexdigest()[:32]}/"

    async def _list(self, prefix: str, deep: bool = True) -> AsyncGenerator[list[_Entry], None]:
        async with aclosing(self._storage.list(prefix, None if deep else lambda _: False)) as pages:
            async for page in pages:
                for address, reason in page.unreadable.items():
                    raise ServiceError(Code.UNAVAILABLE, f"cannot list {address}: {reason}")
                yield [entry for stored in page.objects if (entry := _parse(stored))]

    async def _entries(self, source: str) -> list[_Entry]:
        folder = self._folder(source)
        async with aclosing(self._list(folder, deep=False)) as pages:
            entries = [entry async for page in pages for entry in page if entry.folder == folder]
        _remember(self._listed, folder, entries)
        return entries

    async def _read_records(self, source: str, *, failed: bool) -> dict[str, Mapping[str, Any]]:
        for _ in range(3):
            entries = [entry for entry in await self._entries(source) if entry.failed == failed]
            values = await gather(self._read, entries)
            found = [(v, e) for v, e in zip(values, entries, strict=True) if v is not None]
            if len(found) == len(entries):  # Else one was replaced since the listing.
                break
        else:
            raise ServiceError(Code.ABORTED, f"the records of {source} keep changing")
        found = [pair for pair in found if pair[0]]  # Deleting a damaged record has it made anew.
        # Workers that raced may have left two records under one key. Everyone keeps the same one.
        found.sort(key=lambda pair: (str(pair[0].get("create_time")), pair[1].digests))
        kept = {entry.key: entry for _, entry in found}
        await self._delete([entry for entry in entries if kept.get(entry.key) is not entry])
        return {entry.key: value for value, entry in found}

    async def _read(self, entry: _Entry) -> Mapping[str, Any] | None:
        """None if the record has gone, and empty if it is damaged."""
        try:
            data = self._written.get(entry.stored)
            value = orjson.loads(data or await self._storage.read(entry.stored, _MAX_RECORD_BYTES))
        except orjson.JSONDecodeError:
            return {}
        except ServiceError as error:
            if error.code is not Code.NOT_FOUND:
                raise
            return None
        return value if isinstance(value, dict) and "filed_under" in value else {}

    async def _store(self, record: Association | Failure) -> None:
        source, request, result, _ = record.seal()
        name = f"{escape_path(record.key)}.{(request + result).hex()}.v{VERSION}.json"
        folder = self._folder(source)
        data = orjson.dumps(record.to_stored() | {"filed_under": source})
        # Listed before the write, so that two racing workers do not delete each other's record.
        earlier = self._listed[folder] if folder in self._listed else await self._entries(source)
        replaced = [entry for entry in earlier if entry.key == record.key]
        stored = await self._storage.write(folder + name, data, "application/json")
        _remember(self._written, stored, data)
        await self._delete([entry for entry in replaced if entry.stored.address != stored.address])
        others = [entry for entry in earlier if entry.key != record.key]
        added = _Entry(stored, folder, record.key, request + result)
        _remember(self._listed, folder, [*others, added])

    async def _erase(self, records: Sequence[Association | Failure]) -> None:
        keys: dict[str, set[str]] = {}
        for record in records:
            keys.setdefault(record.seal()[0], set()).add(record.key)
        for source, doomed in keys.items():
            await self._delete([e for e in await self._entries(source) if e.key in doomed])

    async def _delete(self, entries: Sequence[_Entry]) -> None:
        if entries:
            await gather(self._storage.delete, [entry.stored.address for entry in entries])


def _remember(memory: dict[K, V], key: K, value: V) -> None:
    memory[key] = value
    if len(memory) > _REMEMBERED:
        del memory[next(iter(memory))]


def _parse(stored: Resource) -> _Entry | None:
    """None for a file that is no record. Raises ServiceError for a record of a later release."""
    cut = stored.address.rfind("/") + 1
    if name := _NAME.fullmatch(stored.address, cut):
        digests = bytes.fromhex(name["digests"])
        return _Entry(stored, stored.address[:cut], unescape_path(name["key"]), digests)
    if (version := _ANY_VERSION.search(stored.address)) and int(version[1]) > VERSION:
        raise ServiceError(
            Code.FAILED_PRECONDITION,
            f"{stored.address} has format version {version[1]}, but this release reads up to "
            f"{VERSION}: upgrade thumbtrio",
        )
    return None


def _seals(prefix: str, sources: Sequence[str], entries: Sequence[_Entry]) -> list[RecordDigest]:
    return [
        (source, entry.digests[:8], entry.digests[8:], entry.failed)
        for source, entry in zip(sources, entries, strict=True)
        if source and source.startswith(prefix)
    ]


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


def _fits(folder: str) -> bool:
    return len(unescape_path(folder).encode(errors="surrogateescape")) <= _MAX_FOLDER_BYTES
