"""Which thumbnails a source has. The adapters are submodules; every failure is a ServiceError.

Records         what the pipeline needs: load and save the record of one source
  Ledger        for folders and buckets: sqlite, bucket
  associated    for Omniverse, over Associations: metadata, remote
"""

from collections.abc import AsyncGenerator, Mapping, Sequence
from typing import Protocol

from thumbtrio.core.errors import ServiceError
from thumbtrio.records.association import Association
from thumbtrio.records.record import Entry, Record


class Associations(Protocol):
    async def find(self, target: str) -> Sequence[Association]:
        """Every entry on an address, the malformed ones included."""

    async def add(self, association: Association) -> None:
        """Store an entry, in place of any with the same target address and key."""

    async def remove(self, associations: Sequence[Association]) -> Sequence[ServiceError | None]:
        """Remove entries of one target: None for each that is gone now, or its error."""

    async def back_reference(self, thumbnail: str) -> Association | None:
        """The entry last added for a thumbnail's address, where that is kept."""
        return None


class Records(Protocol):
    async def load(self, source: str) -> Record:
        """An empty record, if there is none."""

    async def save(self, before: Record, after: Record) -> Mapping[Entry, ServiceError]:
        """Replace what `load` gave. Returns the entries that could not be removed, and why.

        What others saved in between is not lost: the next `load` has both.
        """

    async def source_of(self, thumbnail: str) -> str | None:
        """The source that a thumbnail was last generated for, where it carries that itself."""
        return None


class Ledger(Records, Protocol):
    """Records that only we write. They also hold digests, facts and failures, and can be listed."""

    async def load_many(self, sources: Sequence[str]) -> Sequence[Record]: ...

    async def find_content(self, digest: str) -> Sequence[Record]:
        """A few of the records whose source had these bytes."""

    def summaries(self, prefix: str) -> AsyncGenerator[Sequence[tuple[str, bytes]], None]:
        """The address and `summarise` of each record whose source starts with `prefix`, in pages.

        Use the generator with `contextlib.aclosing`.
        """
