"""The state of each source, from listings and the records' summaries alone. No I/O."""

import enum
from collections.abc import Iterable, Sequence

from thumbtrio.core.addresses import Resource
from thumbtrio.core.variant import Variant
from thumbtrio.pipeline.eligibility import Eligibility
from thumbtrio.pipeline.fingerprints import Fingerprints
from thumbtrio.records.digests import (
    Kind,
    address_digest,
    items_of,
    request_digest,
    result_digest,
    slot_digest,
)


class SourceState(enum.IntEnum):  # Counted for every file, and a plain Enum is slow to hash.
    CURRENT = enum.auto()
    UNTIDY = enum.auto()  # Its thumbnails are current, but its record needs a visit.
    PENDING = enum.auto()
    REFUSED = enum.auto()  # Failed for good, for these bytes.
    FAILED = enum.auto()  # Due for another attempt.
    WAITING = enum.auto()  # Failed, and not yet due.
    NO_PICTURE = enum.auto()  # Skipped for its content.
    INELIGIBLE = enum.auto()  # Skipped for its name.


class Index:
    """Add the thumbnails, then the summaries; then ask. It keeps about 16 bytes a thumbnail."""

    def __init__(
        self, variants: Sequence[Variant], eligibility: Eligibility, renderer: str, now: float
    ) -> None:
        self._variants = variants
        self._eligibility = eligibility
        self._slots = {slot_digest(variant) for variant in variants}
        self._refusal = result_digest("", renderer)
        self._now = now
        self._results = Fingerprints()
        # Of request digests:
        self._fulfilled, self._refused, self._skipped = (Fingerprints() for _ in range(3))
        self._migrated = Fingerprints()
        # Of address digests:
        self._untidy, self._failed, self._waiting = (Fingerprints() for _ in range(3))
        self._kept = Fingerprints()
        self._unusual = False
        self.summaries = 0

    def add_thumbnails(self, thumbnails: Iterable[Resource]) -> None:
        self._results.update([result_digest(t.address, t.identity) for t in thumbnails])

    def add_summaries(self, summaries: Sequence[tuple[str, bytes]]) -> None:
        self.summaries += len(summaries)
        slots, results, usual = self._slots, self._results, Kind.THUMBNAIL.value
        for source, summary in summaries:
            for kind, slot, request, result in items_of(summary):
                if kind == usual and slot in slots and result in results:
                    self._fulfilled.add(request)
                else:
                    self._add_unusual(address_digest(source), Kind(kind), slot, request, result)

    def _add_unusual(
        self, source: bytes, kind: Kind, slot: bytes, request: bytes, result: bytes
    ) -> None:
        self._unusual = True
        if slot not in self._slots:
            if kind.is_failure:
                self._untidy.add(source)
            elif result in self._results:
                self._kept.add(source)
        elif kind is Kind.FAILED:
            (self._waiting if int.from_bytes(result) > self._now else self._failed).add(source)
        elif kind is Kind.MIGRATED and result in self._results:
            self._migrated.add(request)
        elif kind.is_failure and result == self._refusal:
            (self._skipped if kind is Kind.SKIPPED else self._refused).add(request)
        else:
            self._untidy.add(source)

    def state_of(self, source: Resource) -> SourceState:
        address, fulfilled = source.address, self._fulfilled
        missing = [request for request in self.requests_of(source) if request not in fulfilled]
        # What has thumbnails was eligible. Since then, only the exclusions can have changed.
        eligibility = self._eligibility
        if (eligibility.address_refusal if missing else eligibility.excludes)(address):
            return SourceState.INELIGIBLE
        if not self._unusual:
            return SourceState.PENDING if missing else SourceState.CURRENT
        digest = address_digest(address)
        if digest in self._waiting:
            return SourceState.WAITING
        if digest in self._failed:
            return SourceState.FAILED
        if not missing:
            return SourceState.UNTIDY if digest in self._untidy else SourceState.CURRENT
        if all(request in self._skipped for request in missing):
            return SourceState.NO_PICTURE
        if all(request in self._refused for request in missing):
            return SourceState.REFUSED
        return SourceState.UNTIDY if self._is_migrated(source) else SourceState.PENDING

    def requests_of(self, source: Resource) -> list[bytes]:
        address, identity, origin = source.address, source.identity, source.origin.key
        return [request_digest(address, identity, origin, variant) for variant in self._variants]

    def requests_in(self, summary: bytes) -> list[bytes]:
        """Those that a record's thumbnails answer, in the variants that are asked for."""
        items = items_of(summary)
        return [
            r for kind, slot, r, _ in items if slot in self._slots and not Kind(kind).is_failure
        ]

    def kept(self, address: str) -> int:
        """The source's thumbnails in variants that are no longer asked for."""
        return self._kept.count(address_digest(address)) if self._kept.size else 0

    def _is_migrated(self, source: Resource) -> bool:
        as_recorded = self.requests_of(Resource(source.address, source.identity))  # With no origin.
        pairs = zip(as_recorded, self.requests_of(source), strict=True)
        return all(old in self._migrated or new in self._migrated for old, new in pairs)
