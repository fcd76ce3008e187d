"""The Thumbnail API's methods."""

from collections.abc import Mapping
from typing import Any

from thumbtrio.rpc.generated.nvidia.omniverse.thumbnail import v1alpha as thumbnail
from thumbtrio.rpc.messages import Method, fast, typed

__all__ = ["thumbnail"]

_SERVICE = "/nvidia.omniverse.thumbnail.v1alpha.ThumbnailService/"

CREATE = Method(
    _SERVICE + "CreateThumbnails",
    typed(thumbnail.CreateThumbnailsRequest),
    typed(thumbnail.CreateThumbnailsResponse),
)
GET = Method(
    _SERVICE + "GetThumbnails",
    typed(thumbnail.GetThumbnailsRequest),
    fast(thumbnail.GetThumbnailsResponse),
)
ASSOCIATE = Method(
    _SERVICE + "AssociateThumbnail",
    typed(thumbnail.AssociateThumbnailRequest),
    typed(thumbnail.AssociateThumbnailResponse),
)
DISASSOCIATE = Method(
    _SERVICE + "DisassociateThumbnail",
    typed(thumbnail.DisassociateThumbnailRequest),
    typed(thumbnail.DisassociateThumbnailResponse),
)


def write_specification(stored: Mapping[str, Any]) -> dict[str, Any]:
    """The fields of a ThumbnailSpecification, from one that is spelled as storage holds it."""
    shared = {
        "width": int(stored["width"]),
        "height": int(stored["height"]),
        "encoding_format": thumbnail.ImageEncodingFormat[stored["encoding_format"]],
    }
    if stored["type"] == "MANUAL":
        return {"manual": shared}
    generated = {
        "processor_identity": thumbnail.ProcessorIdentity.IMAGE_TO_IMAGE,
        "transform_type": thumbnail.TransformType[stored["transform_type"]],
        "crop_strategy": thumbnail.CropStrategy[stored["crop_strategy"]],
        "quality": int(stored["quality"]),
        "preserve_aspect_ratio": stored["preserve_aspect_ratio"],
    }
    return {"image_to_image": shared | generated}
