"""Storage and its associations as one identity sees them: the service's, or an API caller's."""

from typing import Self

import attrs

from thumbtrio.core.errors import ServiceError
from thumbtrio.pipeline.announcer import Announce
from thumbtrio.pipeline.stores import Stores
from thumbtrio.records import Associations
from thumbtrio.records.associated import AssociatedRecords
from thumbtrio.records.association import Association
from thumbtrio.storage import Storage


@attrs.frozen
class Caller:
    stores: Stores
    associations: Associations

    @classmethod
    def over(cls, storage: Storage, associations: Associations, announce: Announce | None) -> Self:
        records = AssociatedRecords(associations)
        stores = Stores(sources=storage, outputs=storage, records=records, announce=announce)
        return cls(stores, associations)

    async def associate(self, association: Association) -> None:
        await self.associations.add(association)
        if self.stores.announce:
            self.stores.announce(association.associated_event())

    async def disassociate(self, association: Association) -> ServiceError | None:
        """Returns why it remains, if it does."""
        [error] = await self.associations.remove([association])
        if self.stores.announce and not error:
            self.stores.announce(association.disassociated_event())
        return error
