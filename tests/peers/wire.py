"""Messages and stubs for grpcio, compiled by protoc straight from proto/.

They share no code with thumbtrio's own, so the two ends of a test cannot share a mistake.
"""

import tempfile
from importlib.resources import files
from pathlib import Path
from types import SimpleNamespace

from google.protobuf import descriptor_pb2, descriptor_pool
from google.protobuf.message_factory import GetMessageClass
from grpc_tools import protoc

PROTOS = Path(__file__).parents[2] / "proto"

THUMBNAIL = "nvidia.omniverse.thumbnail.v1alpha.ThumbnailService"
PUBLISHER = "nvidia.omniverse.notifications.publisher.v1beta.EventPublishingService"
CONSUMER = "nvidia.omniverse.notifications.consumer.v1beta.EventConsumerService"
OBJECTS = "nvidia.omniverse.storage.fileobject.v1alpha.FileObjectService"
FOLDERS = "nvidia.omniverse.storage.filefolder.v1alpha.FileFolderService"
METADATA = "nvidia.omniverse.storage.metadata.v1alpha.MetadataService"
DISCOVERY = "nvidia.omniverse.discovery.capabilities.v2alpha.CapabilitiesService"


def _compile():
    with tempfile.NamedTemporaryFile() as out:
        includes = [f"-I{PROTOS}", f"-I{files('grpc_tools') / '_proto'}"]
        options = ["--include_imports", f"--descriptor_set_out={out.name}"]
        assert protoc.main(["protoc", *includes, *options, *map(str, PROTOS.rglob("*.proto"))]) == 0
        return descriptor_pb2.FileDescriptorSet.FromString(out.read()).file


FILES = _compile()
POOL = descriptor_pool.DescriptorPool()
for _file in FILES:
    POOL.Add(_file)


def message_class(name):
    return GetMessageClass(POOL.FindMessageTypeByName(name))


def methods(service):
    """Yields each method's name, its shape as grpcio spells it, and its two message classes."""
    for method in POOL.FindServiceByName(service).methods:
        sides = method.client_streaming, method.server_streaming
        shape = "_".join("stream" if streams else "unary" for streams in sides)
        yield method.name, shape, *map(GetMessageClass, (method.input_type, method.output_type))


def serializer(kind):
    """Takes a message, a dict of its fields, or bytes to send as they are."""

    def serialize(message):
        if isinstance(message, dict):
            message = kind(**message)
        return message if isinstance(message, bytes) else message.SerializeToString()

    return serialize


def stub(channel, service):
    """`stub(channel, THUMBNAIL).GetThumbnails({"width": 1})`"""
    return SimpleNamespace(
        **{
            name: getattr(channel, shape)(
                f"/{service}/{name}", serializer(request), response.FromString
            )
            for name, shape, request, response in methods(service)
        }
    )
