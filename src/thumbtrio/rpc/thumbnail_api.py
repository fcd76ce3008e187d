"""The Thumbnail API's methods."""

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
