"""What a server says about itself, to anyone: health, reflection and Omniverse discovery."""

from collections.abc import Collection, Iterator
from typing import Any

import attrs
import trio

from thumbtrio.core.errors import Code, ServiceError
from thumbtrio.rpc.generated.google_proto_descriptor_pool import (
    default_google_proto_descriptor_pool as pool,
)
from thumbtrio.rpc.generated.grpc.health import v1 as health
from thumbtrio.rpc.generated.grpc.reflection import v1 as reflection
from thumbtrio.rpc.generated.nvidia.omniverse.discovery.capabilities import v2alpha as discovery
from thumbtrio.rpc.messages import Method, fast, runtime, typed
from thumbtrio.rpc.routes import (
    Metadata,
    Route,
    ServerStream,
    bidirectional,
    server_streaming,
    unary,
)

_CHECK = Method(
    "/grpc.health.v1.Health/Check",
    typed(health.HealthCheckRequest),
    typed(health.HealthCheckResponse),
)
_WATCH = attrs.evolve(_CHECK, path="/grpc.health.v1.Health/Watch")
_REFLECT = Method(
    "/grpc.reflection.v1.ServerReflection/ServerReflectionInfo",
    fast(reflection.ServerReflectionRequest),
    fast(reflection.ServerReflectionResponse),
)
_REFLECT_ALPHA = attrs.evolve(_REFLECT, path=_REFLECT.path.replace(".v1.", ".v1alpha."))
_LIST_SERVICES = Method(
    "/nvidia.omniverse.discovery.capabilities.v2alpha.CapabilitiesService/ListServices",
    typed(discovery.ListServicesRequest),
    fast(discovery.ListServicesResponse),
)
_Status = health.HealthCheckResponseServingStatus


@attrs.frozen
class Listing:
    """An entry for discovery. Its REST API, if it has a version, is at `rest_path`."""

    name: str
    grpc_service: str
    rest_version: str = ""
    rest_path: str = ""


def introspection_routes(
    services: Collection[str], listings: Collection[Listing]
) -> Iterator[Route]:
    names = {*services, _CHECK.service, _REFLECT.service}
    if listings:
        names.add(_LIST_SERVICES.service)
        yield _discovery_route(listings)
    yield from _health_routes({"", "liveness", *names})
    yield from _reflection_routes(sorted(names))


def _health_routes(names: Collection[str]) -> Iterator[Route]:
    """Always SERVING: a server that is closing refuses the call."""

    def status(name: str) -> health.HealthCheckResponse:
        known = name in names
        return health.HealthCheckResponse(_Status.SERVING if known else _Status.SERVICE_UNKNOWN)

    async def check(request: health.HealthCheckRequest, _: Metadata) -> health.HealthCheckResponse:
        if request.service not in names:
            raise ServiceError(Code.NOT_FOUND, "no such service")
        return status(request.service)

    async def watch(request: health.HealthCheckRequest, stream: ServerStream[Any, Any]) -> None:
        await stream.send(status(request.service))
        await trio.sleep_forever()

    yield unary(_CHECK, check)
    yield server_streaming(_WATCH, watch)


def _reflection_routes(names: Collection[str]) -> Iterator[Route]:
    response = runtime(reflection.ServerReflectionResponse)

    def answer(request: Any) -> dict[str, Any]:
        if request.HasField("list_services"):
            return {"list_services_response": {"service": [{"name": name} for name in names]}}
        try:
            files = _with_imports(_find_file(request))
        except KeyError:
            return {"error_response": {"error_code": Code.NOT_FOUND.value}}
        return {"file_descriptor_response": {"file_descriptor_proto": dict.fromkeys(files).keys()}}

    async def reflect(stream: ServerStream[Any, Any]) -> None:
        async for request in stream:
            await stream.send(response(original_request=request, **answer(request)))

    yield bidirectional(_REFLECT, reflect)
    yield bidirectional(_REFLECT_ALPHA, reflect)


def _find_file(request: Any) -> Any:
    if request.file_by_filename:
        return pool.FindFileByName(request.file_by_filename)
    try:
        return pool.FindFileContainingSymbol(request.file_containing_symbol)
    except KeyError:  # The pool does not count methods as symbols.
        return pool.FindMethodByName(request.file_containing_symbol).containing_service.file


def _with_imports(file: Any) -> Iterator[bytes]:
    yield file.serialized_pb
    for imported in file.dependencies:
        yield from _with_imports(imported)


def _discovery_route(listings: Collection[Listing]) -> Route:
    response = runtime(discovery.ListServicesResponse)()
    for listing in listings:
        entry = response.services.add(service_name=listing.name)
        entry.grpc_services.add().endpoints.add(service_name=listing.grpc_service)
        if listing.rest_version:
            endpoint = entry.rest_services.add().endpoints.add(name=listing.name)
            endpoint.versions.add(version=listing.rest_version).url_detail.path = listing.rest_path

    async def list_services(_: discovery.ListServicesRequest, __: Metadata) -> Any:
        return response

    return unary(_LIST_SERVICES, list_services)
