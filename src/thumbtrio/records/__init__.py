"""Which thumbnails a source has. The adapters are submodules; every failure is a ServiceError."""

from collections.abc import AsyncGenerator, Sequence
from typing import Protocol

from thumbtrio.core.errors import ServiceError
from thumbtrio.records.values import Association, Failure, RecordDigest


class Associations(Protocol):
    async def find(self, target: str) -> Sequence[Association]:
        """Every entry on an address, the malformed ones included."""

    async def add(self, association: Association) -> None:
        """Store an entry, in place of any with the same target address and key."""

    async def remove(self, associations: Sequence[Association]) -> Sequence[ServiceError | None]:
        """Remove entries of one target: None for each that is gone now, or its error."""


class Ledger(Associations, Protocol):
    """Associations that only we write. They also hold failures, and can be listed in bulk."""

    async def find_failures(self, source: str) -> Sequence[Failure]: ...

    async def add_failure(self, failure: Failure) -> None:
        """Store a failure, in place of any with the same source address and specification."""

    async def remove_failures(self, failures: Sequence[Failure]) -> None: ...

    def seals(self, prefix: str) -> AsyncGenerator[Sequence[RecordDigest], None]:
        """The seal of every association and failure whose source starts with `prefix`, in pages.

        Use the generator with `contextlib.aclosing`.
        """
