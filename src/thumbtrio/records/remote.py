"""A worker's associations on Omniverse: the orchestrator adds them, and announces each."""

from collections.abc import Sequence

import attrs

from thumbtrio.core.errors import Code, ServiceError
from thumbtrio.records import Associations
from thumbtrio.records.association import Association, resource_message
from thumbtrio.rpc.channel import Channel
from thumbtrio.rpc.messages import runtime
from thumbtrio.rpc.thumbnail_api import ASSOCIATE, thumbnail, write_specification

_Request = runtime(thumbnail.AssociateThumbnailRequest)


@attrs.frozen
class RemoteAssociations:
    """The API can neither show an entry's key nor remove by it, so `metadata` does the rest."""

    _thumbnail_api: Channel
    _metadata: Associations

    async def find(self, target: str) -> Sequence[Association]:
        return await self._metadata.find(target)

    async def add(self, association: Association) -> None:
        request = _Request(
            thumbnail=resource_message(association.thumbnail),
            association_target=resource_message(association.target),
            target_type=thumbnail.TargetType[association.target_type.name],
            specification=write_specification(association.specification or {}),
        )
        reply = await self._thumbnail_api.call(ASSOCIATE, request)
        if not reply.success:
            permanent = reply.failure_kind is thumbnail.AssociationFailureKind.PERMANENT
            code = Code.FAILED_PRECONDITION if permanent else Code.UNAVAILABLE
            raise ServiceError(code, reply.error_message or "the association was refused")

    async def back_reference(self, thumbnail: str) -> Association | None:
        return await self._metadata.back_reference(thumbnail)

    async def remove(self, associations: Sequence[Association]) -> Sequence[ServiceError | None]:
        return await self._metadata.remove(associations)
