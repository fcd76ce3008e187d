"""A set of 8-byte digests that costs 8 bytes for each, where a `set` would cost about 100."""

from collections.abc import Iterable

_BUCKETS = 8192


class Fingerprints:
    """A match across two neighbours in a bucket is as unlikely as a collision of digests."""

    def __init__(self) -> None:
        self._buckets = [b""] * _BUCKETS

    def add(self, digest: bytes) -> None:
        self._buckets[hash(digest) % _BUCKETS] += digest

    def update(self, digests: Iterable[bytes]) -> None:
        for digest in digests:
            self._buckets[hash(digest) % _BUCKETS] += digest

    def __contains__(self, digest: bytes) -> bool:
        return self._buckets[hash(digest) % _BUCKETS].find(digest) >= 0

    def count(self, digests: Iterable[bytes]) -> int:
        """How many of these are in the set."""
        found = 0
        for digest in digests:
            found += self._buckets[hash(digest) % _BUCKETS].find(digest) >= 0
        return found
