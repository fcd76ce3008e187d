"""Everything that the pipeline reads and changes, and the changes that come with an event."""

from collections.abc import Sequence

import attrs

from thumbtrio.core.addresses import Resource
from thumbtrio.core.errors import ServiceError
from thumbtrio.core.specification import Specification
from thumbtrio.pipeline.announcer import Announce
from thumbtrio.records import Associations, Ledger
from thumbtrio.records.values import Association, Failure
from thumbtrio.storage import Storage


@attrs.frozen(kw_only=True)
class Stores:
    """`ledger` is `associations` again, where that can keep failures. Else only the log does."""

    sources: Storage
    outputs: Storage
    associations: Associations
    ledger: Ledger | None = None
    announce: Announce | None = None

    async def associate(self, association: Association) -> None:
        await self.associations.add(association)
        if self.announce:
            self.announce(association.associated_event())

    async def disassociate(self, entries: Sequence[Association]) -> list[ServiceError]:
        """Remove entries of one target, and return the errors of those that remain."""
        errors = await self.associations.remove(entries) if entries else []
        for entry, error in zip(entries, errors, strict=True):
            if self.announce and not error:
                self.announce(entry.disassociated_event())
        return [error for error in errors if error]

    async def find_failures(self, source: str) -> Sequence[Failure]:
        return await self.ledger.find_failures(source) if self.ledger else ()

    async def forget(self, failures: Sequence[Failure]) -> None:
        if self.ledger and failures:
            await self.ledger.remove_failures(failures)


def generated_at(entries: Sequence[Association], canonical_address: str) -> list[Association]:
    """The generated entries for one destination. Manual entries are their makers' business."""
    return [e for e in entries if e.thumbnail.address == canonical_address and e.claims_generated]


def is_current(
    entry: Association, source: Resource, thumbnail: Resource | None, specification: Specification
) -> bool:
    """Whether the entry shows that this thumbnail was made from this source, in this way."""
    return (
        thumbnail is not None
        and entry.thumbnail.identity == thumbnail.identity
        and entry.target.identity == source.identity
        and entry.generated_with() == specification
    )
