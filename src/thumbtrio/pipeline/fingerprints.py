"""Collections of 8-byte digests that cost little more than that, where a `set` would cost 100."""

from collections.abc import Iterable

_BUCKETS = 8192


class Fingerprints:
    """A multiset. A match across two neighbours in a bucket is as unlikely as a collision."""

    def __init__(self) -> None:
        self._buckets = [b""] * _BUCKETS
        self.size = 0

    def add(self, digest: bytes) -> None:
        self._buckets[hash(digest) % _BUCKETS] += digest
        self.size += 1

    def update(self, digests: Iterable[bytes]) -> None:
        buckets = self._buckets  # A scan passes every thumbnail through here.
        for digest in digests:
            buckets[hash(digest) % _BUCKETS] += digest
            self.size += 1

    def remove(self, digest: bytes) -> None:
        number = hash(digest) % _BUCKETS
        self._buckets[number] = self._buckets[number].replace(digest, b"", 1)
        self.size -= 1

    def __contains__(self, digest: bytes) -> bool:
        return self._buckets[hash(digest) % _BUCKETS].find(digest) >= 0

    def count(self, digest: bytes) -> int:
        return self._buckets[hash(digest) % _BUCKETS].count(digest)
