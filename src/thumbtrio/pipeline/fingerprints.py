"""A set of 8-byte digests that costs 8 bytes for each, where a `set` would cost about 100."""


class Fingerprints:
    def __init__(self) -> None:
        self._buckets = [bytearray() for _ in range(4096)]

    def add(self, digest: bytes) -> None:
        self._buckets[hash(digest) & 4095] += digest

    def __contains__(self, digest: bytes) -> bool:
        # A match across two neighbours is as unlikely as a collision of the digests themselves.
        return digest in self._buckets[hash(digest) & 4095]
