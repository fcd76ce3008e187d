"""The Thumbnail API over gRPC."""

import enum
from collections.abc import Awaitable, Callable
from typing import Any

import attrs
import trio

from thumbtrio.api.thumbnails import RETIRES_HEADER
from thumbtrio.api.thumbnails.requests import (
    MAX_ITEMS,
    AssociateRequest,
    CreateRequest,
    DisassociateRequest,
    ListRequest,
    invalid,
)
from thumbtrio.api.thumbnails.service import Thumbnails, entry_message
from thumbtrio.core.errors import Code, ServiceError
from thumbtrio.core.specification import Specification
from thumbtrio.pipeline.caller import Caller
from thumbtrio.records.association import GENERATED, MANUAL, resource_message
from thumbtrio.rpc import thumbnail_api as api
from thumbtrio.rpc.introspection import Listing
from thumbtrio.rpc.messages import Method, runtime, write_struct
from thumbtrio.rpc.routes import Metadata, Route, ServerStream
from thumbtrio.rpc.thumbnail_api import thumbnail as wire

LISTING = Listing("thumbnail", api.CREATE.service, "v1alpha", "/v1alpha/")

# Workers associate whatever storage holds, and an escaped name can outgrow REST's limit.
_MAX_WORKER_TEXT = 2**14
_READ_TIMEOUT = 10
# Either gives the same thumbnail: the source's content says what it is.
_PROCESSORS = wire.ProcessorIdentity.IMAGE_TO_IMAGE, wire.ProcessorIdentity.VIDEO_TO_IMAGE

_Created = runtime(wire.CreateThumbnailsResponse)
_Listed = runtime(wire.GetThumbnailsResponse)
_Associated = runtime(wire.AssociateThumbnailResponse)
_Disassociated = runtime(wire.DisassociateThumbnailResponse)


def grpc_routes(thumbnails: Thumbnails) -> list[Route]:
    handlers = _Handlers(thumbnails)
    return [
        handlers.route(api.CREATE, handlers.create),
        handlers.route(api.GET, handlers.find),
        handlers.route(api.ASSOCIATE, handlers.associate),
        handlers.route(api.DISASSOCIATE, handlers.disassociate),
    ]


@attrs.frozen
class _Handlers:
    thumbnails: Thumbnails

    def route(
        self, method: Method[Any, Any], operation: Callable[[Caller, Any, Metadata], Awaitable[Any]]
    ) -> Route:
        async def run(stream: ServerStream[Any, Any]) -> Any:
            caller = await self.thumbnails.authenticate(stream.metadata.get("authorization"))
            return await operation(caller, await _request(stream), stream.metadata)

        return Route(method, run, is_unary=True)

    async def create(
        self, caller: Caller, request: wire.CreateThumbnailsRequest, _: Metadata
    ) -> Any:
        wanted = [
            {"image_to_image": _image(one.image_to_image, f"specifications[{index}]")}
            for index, one in enumerate(request.specifications[: MAX_ITEMS + 1])
        ]
        fields = {"resource_address": request.resource_address, "specifications": wanted}
        try:
            results = await self.thumbnails.create(caller, CreateRequest.read(fields))
        except ServiceError as error:
            code = Code.INTERNAL if error.code is Code.UNAVAILABLE else error.code
            raise ServiceError(code, error.message) from None
        failed = [
            {"specification": _written(specification), "error_message": result.message}
            for specification, result in results
            if isinstance(result, ServiceError)
        ]
        return _Created(failed=failed)

    async def find(self, caller: Caller, request: wire.GetThumbnailsRequest, _: Metadata) -> Any:
        query = ListRequest.read(_fields(request, *ListRequest.model_fields))
        response = _Listed()
        for entry in await self.thumbnails.find(caller, query):
            message = entry_message(entry, request.association_target_resource_address)
            message["target_type"] = wire.TargetType[message["target_type"]]
            specification = message.pop("specification", None)
            listed = response.thumbnails.add(**message)
            if specification is not None:
                write_struct(listed.specification, specification)
        return response

    async def associate(
        self, caller: Caller, request: wire.AssociateThumbnailRequest, metadata: Metadata
    ) -> Any:
        fields = _fields(request, "target_type") | {
            "thumbnail": _resource(request.thumbnail),
            "association_target": _resource(request.association_target),
            "specification": _tagged(request.specification),
        }
        valid = AssociateRequest.read(fields, _MAX_WORKER_TEXT)
        try:
            await self.thumbnails.associate(caller, valid, retire=RETIRES_HEADER not in metadata)
        except ServiceError as error:
            if error.code in (Code.INVALID_ARGUMENT, Code.UNAUTHENTICATED):
                raise
            kind = wire.AssociationFailureKind["RETRYABLE" if error.retryable else "PERMANENT"]
            return _Associated(error_message=error.message, failure_kind=kind)
        return _Associated(success=True)

    async def disassociate(
        self, caller: Caller, request: wire.DisassociateThumbnailRequest, _: Metadata
    ) -> Any:
        fields = _fields(request, "target_type")
        for name in ("association_target", "thumbnail"):
            fields[f"{name}_resource_address"] = _resource(getattr(request, name)).get(
                "resource_address"
            )
        found = await self.thumbnails.disassociate(caller, DisassociateRequest.read(fields))
        if not found:
            return _Disassociated()
        result, failure = {"thumbnail": resource_message(found[0])}, found[1]
        if failure:
            return _Disassociated(failed=[{**result, "error_message": failure.message}])
        return _Disassociated(succeeded=[result])


async def _request(stream: ServerStream[Any, Any]) -> Any:
    with trio.move_on_after(_READ_TIMEOUT):
        return await stream.receive_request()
    raise ServiceError(Code.DEADLINE_EXCEEDED, "The request arrived too slowly")


def _fields(message: object, *names: str) -> dict[str, Any]:
    """As REST spells them. An unspecified enum is left out; an undefined one becomes blank."""
    fields = {}
    for name in names:
        value = getattr(message, name, None)
        if isinstance(value, enum.Enum):
            value = value.name if value.value else None
        if value is not None:
            fields[name] = value
    return fields


def _resource(message: wire.Resource | None) -> dict[str, Any]:
    return _fields(message, "resource_address", "resource_identity")


def _image(message: wire.ImageToImageSpecification | None, field: str) -> dict[str, Any]:
    if message is None:
        raise invalid(f"{field}: must be image_to_image")
    if message.processor_identity not in _PROCESSORS:
        problem = "must be IMAGE_TO_IMAGE or VIDEO_TO_IMAGE"
        raise invalid(f"{field}.image_to_image.processor_identity: {problem}")
    required = dict.fromkeys(("encoding_format", "transform_type", "crop_strategy"), "UNSPECIFIED")
    optional = ("width", "height", "quality", "preserve_aspect_ratio")
    return required | _fields(message, *required, *optional)


def _tagged(message: wire.ThumbnailSpecification | None) -> dict[str, Any] | None:
    if message is None or (message.manual is None and message.image_to_image is None):
        return None
    if message.manual is not None:
        return {"type": MANUAL, **_fields(message.manual, "width", "height", "encoding_format")}
    return {"type": GENERATED, **_image(message.image_to_image, "specification")}


def _written(specification: Specification) -> dict[str, Any]:
    return api.write_specification({"type": GENERATED, **specification.to_message()})
