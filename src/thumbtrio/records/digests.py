"""The one rule for "is this thumbnail current?", in a form that a scan can apply to listings.

A thumbnail is current when two digests match those of its entry: the *request* (which version of
the source, and which variant) and the *result* (which version of the thumbnail).
"""

import enum
import functools
import math
import struct
from collections.abc import Iterator

from xxhash import xxh3_64_digest

from thumbtrio.core.addresses import Resource, canonical, unescape_path
from thumbtrio.core.variant import Variant
from thumbtrio.records.record import Entry, Failure, Record

_ITEM = struct.Struct("B3s8s8s")  # Kind, slot, request, result.
UNREADABLE = "unreadable"  # The origin of an entry whose source we may no longer look at.


class Kind(enum.IntEnum):
    """What one item of a summary stands for. The values are stored."""

    THUMBNAIL = 1
    MIGRATED = 2  # A thumbnail from format version 1, whose facts are yet to be filled in.
    RESTRICTED = 3  # A thumbnail whose origin is UNREADABLE.
    REFUSED = 4  # Its result is that of the renderer version.
    SKIPPED = 5  # Likewise.
    FAILED = 6  # Its result is the time of the next attempt.

    @property
    def is_failure(self) -> bool:
        return self >= Kind.REFUSED


def request_digest(address: str, identity: str, origin: str, variant: Variant | None) -> bytes:
    return xxh3_64_digest(f"{address} {identity} {origin} {variant and variant.recipe}".encode())


def result_digest(address: str, identity: str) -> bytes:
    """Ignores case, since a disk that does may list a thumbnail under another spelling."""
    if "%" in address:  # Apart, since the folder repeats and so is found in the cache.
        folder, slash, name = address.rpartition("/")
        address = unescape_path(folder) + slash + (unescape_path(name) if "%" in name else name)
    return xxh3_64_digest(f"{address.casefold()} {identity}".encode(errors="surrogateescape"))


def address_digest(address: str) -> bytes:
    return xxh3_64_digest(address.encode())


@functools.lru_cache(maxsize=256)
def slot_digest(variant: Variant | None) -> bytes:
    return xxh3_64_digest((variant.slot if variant else "").encode())[:3]


def is_current(
    entry: Entry, source: Resource, variant: Variant, thumbnail: Resource | None
) -> bool:
    if thumbnail is None:
        return False
    request = request_digest(source.address, source.identity, source.origin.key, variant)
    result = result_digest(canonical(thumbnail.address), thumbnail.identity)
    return (request, result) == (_request_of(source.address, entry), result_of(entry))


def result_of(entry: Entry) -> bytes:
    return result_digest(entry.thumbnail.address, entry.thumbnail.identity)


def summarise(record: Record) -> bytes:
    """All that a scan needs of a record: 20 bytes for each thumbnail and failure."""
    items: list[tuple[Kind, Entry | Failure, bytes]] = []
    for entry in record.entries:
        kind = Kind.THUMBNAIL if entry.version else Kind.MIGRATED
        items.append(
            (Kind.RESTRICTED if entry.origin == UNREADABLE else kind, entry, result_of(entry))
        )
    for failure in record.failures:
        if failure.refused_by:
            kind = Kind.SKIPPED if failure.skipped else Kind.REFUSED
            items.append((kind, failure, result_digest("", failure.refused_by)))
        else:
            items.append((Kind.FAILED, failure, math.floor(failure.retry_at).to_bytes(8)))
    return b"".join(
        _ITEM.pack(kind, slot_digest(item.variant), _request_of(record.source, item), result)
        for kind, item, result in items
    )


def items_of(summary: bytes) -> Iterator[tuple[int, bytes, bytes, bytes]]:
    """The kind, slot, request and result of each item."""
    return _ITEM.iter_unpack(summary)


def is_summary(data: bytes) -> bool:
    return bool(data) and len(data) % _ITEM.size == 0


def _request_of(source: str, item: Entry | Failure) -> bytes:
    return request_digest(source, item.source_identity, item.origin, item.variant)
