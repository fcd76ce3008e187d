"""The record of one source: the version last read, its thumbnails, and why any is missing."""

from collections.abc import Hashable, Sequence
from typing import Self

import attrs

from thumbtrio.core.addresses import Resource, canonical
from thumbtrio.core.facts import Facts
from thumbtrio.core.variant import Variant
from thumbtrio.records.association import Association


@attrs.frozen
class Entry:
    """A thumbnail, and the version and origin of the source that it was made for.

    `version` is a digest of its bytes. If its source was read in part, `sample` says which blocks
    it was made from, and what they held. On Omniverse, callers of the API can write entries:
    `association` is then the entry as stored, and `variant` only what it claims.
    """

    thumbnail: Resource
    variant: Variant | None
    source_identity: str
    origin: str = ""
    version: str = ""
    width: int = attrs.field(default=0, eq=False)
    height: int = attrs.field(default=0, eq=False)
    association: Association | None = attrs.field(default=None, eq=False)
    sample: str = ""

    @classmethod
    def of(cls, association: Association) -> Self:
        specification = association.generated_with()
        variant = Variant(specification) if specification else None
        identity = association.target.identity
        return cls(association.thumbnail, variant, identity, association=association)

    def to_association(self, source: str) -> Association:
        if self.association:
            return self.association
        assert self.variant
        target = Resource(source, self.source_identity)
        return Association.generated(target, self.thumbnail, self.variant.specification)

    @property
    def generated(self) -> bool:
        return not self.association or self.association.claims_generated


@attrs.frozen
class Failure:
    """Why a source lacks a variant; with no variant, why its thumbnails could not be removed.

    `refused_by` is the renderer version that refused these very bytes, which is final for it.
    Otherwise the cause lay elsewhere, and a scan tries again once `retry_at` has passed.
    """

    variant: Variant | None
    source_identity: str
    reason: str
    origin: str = ""
    refused_by: str = ""
    skipped: bool = False  # It has no extension, and proved to be no picture.
    crashes: int = 0  # Timeouts count too.
    retry_at: float = 0


@attrs.frozen
class Record:
    """`digest`, `facts` and `folders` are of the source's version `identity`.

    `parts` are the stored objects that it was loaded from, which `save` replaces.
    It is `untidy` if saving it unchanged would merge or migrate them.
    """

    source: str
    identity: str = ""
    digest: str = ""
    facts: Facts | None = None
    folders: str = ""
    entries: tuple[Entry, ...] = ()
    failures: tuple[Failure, ...] = ()
    parts: tuple[Hashable, ...] = attrs.field(default=(), eq=False)
    untidy: bool = attrs.field(default=False, eq=False)

    @property
    def empty(self) -> bool:
        return not (self.entries or self.failures)

    def entries_at(self, destination: str) -> list[Entry]:
        """Only generated ones: manual entries are their makers' business."""
        address = canonical(destination)
        return [e for e in self.entries if e.thumbnail.address == address and e.generated]

    def failure_of(self, variant: Variant) -> Failure | None:
        return next((f for f in self.failures if f.variant == variant), None)


def is_same_version(recorded: str, identity: str) -> bool:
    """Format version 1 ended a file's identity in its inode number, even where that is invented."""
    return recorded == identity or (bool(identity) and recorded.rpartition("-")[0] == identity)


def merged(source: str, parts: Sequence[Record]) -> Record:
    """Workers that raced each left a record. Keep all entries: the next visit sorts them out."""
    if len(parts) <= 1:
        return parts[0] if parts else Record(source)
    return attrs.evolve(
        max(parts, key=lambda part: bool(part.facts)),
        entries=tuple(dict.fromkeys(entry for part in parts for entry in part.entries)),
        failures=tuple({f.variant: f for part in parts for f in part.failures}.values()),
        parts=tuple(stored for part in parts for stored in part.parts),
        untidy=True,
    )
