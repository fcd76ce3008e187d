"""A worker's associations on Omniverse: the orchestrator adds them, and announces each."""

from collections.abc import Mapping, Sequence
from typing import Any

import attrs

from thumbtrio.associations import Associations
from thumbtrio.associations.records import GENERATED, Association, resource_message
from thumbtrio.errors import Code, ServiceError
from thumbtrio.rpc.channel import Channel
from thumbtrio.rpc.messages import runtime
from thumbtrio.rpc.thumbnail_api import ASSOCIATE, thumbnail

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
            specification=_specification(association.specification or {}),
        )
        reply = await self._thumbnail_api.call(ASSOCIATE, request)
        if not reply.success:
            permanent = reply.failure_kind is thumbnail.AssociationFailureKind.PERMANENT
            code = Code.FAILED_PRECONDITION if permanent else Code.UNAVAILABLE
            raise ServiceError(code, reply.error_message or "the association was refused")

    async def remove(self, associations: Sequence[Association]) -> Sequence[ServiceError | None]:
        return await self._metadata.remove(associations)


def _specification(stored: Mapping[str, Any]) -> dict[str, Any]:
    shared = {
        "width": int(stored["width"]),
        "height": int(stored["height"]),
        "encoding_format": thumbnail.ImageEncodingFormat[stored["encoding_format"]],
    }
    if stored["type"] != GENERATED:
        return {"manual": shared}
    generated = {
        "processor_identity": thumbnail.ProcessorIdentity.IMAGE_TO_IMAGE,
        "transform_type": thumbnail.TransformType[stored["transform_type"]],
        "crop_strategy": thumbnail.CropStrategy[stored["crop_strategy"]],
        "quality": int(stored["quality"]),
        "preserve_aspect_ratio": stored["preserve_aspect_ratio"],
    }
    return {"image_to_image": shared | generated}
