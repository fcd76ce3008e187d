"""The methods of the Storage API that thumbtrio calls."""

import math

from thumbtrio.rpc.generated.nvidia.omniverse.storage.filefolder import v1alpha as folders
from thumbtrio.rpc.generated.nvidia.omniverse.storage.fileobject import v1alpha as objects
from thumbtrio.rpc.generated.nvidia.omniverse.storage.metadata import v1alpha as metadata
from thumbtrio.rpc.messages import Method, fast, typed

__all__ = ["folders", "metadata", "objects"]

MAX_BATCH_ENTRIES = 200

_OBJECTS = "/nvidia.omniverse.storage.fileobject.v1alpha.FileObjectService/"
_FOLDERS = "/nvidia.omniverse.storage.filefolder.v1alpha.FileFolderService/"
_METADATA = "/nvidia.omniverse.storage.metadata.v1alpha.MetadataService/"

STAT = Method(_OBJECTS + "Stat", typed(objects.StatRequest), fast(objects.StatResponse))
READ = Method(_OBJECTS + "Read", typed(objects.ReadRequest), fast(objects.ReadResponse))
WRITE = Method(_OBJECTS + "Write", fast(objects.WriteRequest), typed(objects.WriteResponse))
DELETE = Method(_OBJECTS + "Delete", typed(objects.DeleteRequest), typed(objects.DeleteResponse))
COMPLETE_REDIRECT = Method(
    _OBJECTS + "CompleteRedirectUpload",
    typed(objects.CompleteRedirectUploadRequest),
    typed(objects.CompleteRedirectUploadResponse),
)
UPLOAD_PART = Method(
    _OBJECTS + "UploadPart",
    typed(objects.UploadPartRequest),
    typed(objects.UploadPartResponse, max_items=math.inf),
)
COMPLETE_MULTIPART = Method(
    _OBJECTS + "CompleteMultipartUpload",
    typed(objects.CompleteMultipartUploadRequest),
    typed(objects.CompleteMultipartUploadResponse),
)
ABORT_MULTIPART = Method(
    _OBJECTS + "AbortMultipartUpload",
    typed(objects.AbortMultipartUploadRequest),
    typed(objects.AbortMultipartUploadResponse),
)
LIST_STAT = Method(
    _FOLDERS + "ListStat", typed(folders.ListStatRequest), fast(folders.ListStatResponse)
)
GET_METADATA = Method(
    _METADATA + "GetMetadata",
    typed(metadata.GetMetadataRequest),
    fast(metadata.GetMetadataResponse),
)
QUERY_METADATA = Method(
    _METADATA + "QueryMetadata",
    typed(metadata.QueryMetadataRequest),
    fast(metadata.QueryMetadataResponse),
)
UPDATE_METADATA = Method(
    _METADATA + "UpdateMetadata",
    fast(metadata.UpdateMetadataRequest),
    typed(metadata.UpdateMetadataResponse),
)
DELETE_METADATA = Method(
    _METADATA + "DeleteMetadata",
    typed(metadata.DeleteMetadataRequest),
    typed(metadata.DeleteMetadataResponse),
)
DELETE_METADATA_BATCH = Method(
    _METADATA + "DeleteMetadataBatch",
    typed(metadata.DeleteMetadataBatchRequest),
    typed(metadata.DeleteMetadataBatchResponse),
)
