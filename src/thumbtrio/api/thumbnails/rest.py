"""The Thumbnail API over REST."""

import codecs
import logging
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

import attrs
import orjson
import trio
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Route
from starlette.types import ASGIApp

from thumbtrio.api.guard import RequestRules
from thumbtrio.api.thumbnails.openapi import ASSOCIATIONS, THUMBNAILS, documentation_routes
from thumbtrio.api.thumbnails.requests import (
    AssociateRequest,
    CreateRequest,
    DisassociateRequest,
    ListRequest,
    invalid,
)
from thumbtrio.api.thumbnails.service import Thumbnails, entry_message
from thumbtrio.core.errors import Code, ServiceError
from thumbtrio.pipeline.caller import Caller
from thumbtrio.pipeline.jobs import Job
from thumbtrio.records.association import Association, resource_message

log = logging.getLogger(__name__)

Operation = Callable[[Caller, Request], Awaitable[Response]]

TIME_LIMIT = 120
_STATUSES = {
    Code.INVALID_ARGUMENT: 400,
    Code.UNAUTHENTICATED: 401,
    Code.PERMISSION_DENIED: 403,
    Code.NOT_FOUND: 404,
}


def _json(status: int, body: object) -> Response:
    return Response(orjson.dumps(body), status, media_type="application/json")


def _refusal(status: int, reason: str) -> Response:
    response = _json(status, {"source": "thumbnail-service", "error_message": reason[:4096]})
    if status == 401:
        response.headers["www-authenticate"] = "Bearer"
    return response


RULES = RequestRules(local_only=False, max_body=2 * 2**20, refusal=_refusal)


def rest_app(
    thumbnails: Thumbnails,
    is_serving: Callable[[], bool],
    *,
    more_routes: Sequence[BaseRoute] = (),
    cors_origins: Sequence[str] | None = None,
) -> ASGIApp:
    """Serve it under `RULES`. `is_serving` says whether the gRPC server takes calls."""

    async def health(_: Request) -> Response:
        serving = is_serving()
        return _json(200 if serving else 503, {"status": "OK" if serving else "GRPC_UNAVAILABLE"})

    async def live(_: Request) -> Response:
        return _json(200, {"status": "OK"})

    handlers = _Handlers(thumbnails)
    routes = [
        handlers.route(THUMBNAILS, GET=handlers.find, HEAD=handlers.find, POST=handlers.create),
        handlers.route(ASSOCIATIONS, POST=handlers.associate, DELETE=handlers.disassociate),
        Route("/health", health),
        Route("/health/live", live),
        *documentation_routes(thumbnails.defaults),
        *more_routes,
    ]
    app = Starlette(
        routes=routes, exception_handlers={HTTPException: _refuse, 500: _internal_error}
    )
    if cors_origins is None:
        return app
    methods, headers = ["GET", "POST", "DELETE", "OPTIONS"], ["Authorization", "Content-Type"]
    return CORSMiddleware(app, cors_origins, methods, headers)


async def _refuse(_: Request, error: Any) -> Response:
    response = _refusal(error.status_code, error.detail)
    response.headers.update(error.headers or {})
    return response


async def _internal_error(*_: object) -> Response:
    return _refusal(500, "Internal Server Error")


@attrs.frozen
class _Handlers:
    thumbnails: Thumbnails

    def route(self, path: str, **operations: Operation) -> Route:
        async def answer(request: Request) -> Response:
            try:
                with trio.move_on_after(TIME_LIMIT):
                    authorization = request.headers.get("authorization")
                    caller = await self.thumbnails.authenticate(authorization)
                    return await operations[request.method](caller, request)
            except ServiceError as error:
                return _refusal(_STATUSES.get(error.code, 502), error.message)
            return _refusal(408, f"The request took over {TIME_LIMIT} s")

        return Route(path, answer, methods=list(operations))

    async def create(self, caller: Caller, request: Request) -> Response:
        results = await self.thumbnails.create(caller, CreateRequest.read(await _body(request)))
        succeeded, failed = [], []
        for specification, result in results:
            item = {"specification": {"image_to_image": specification.to_message()}}
            if isinstance(result, Job):
                succeeded.append({**item, "thumbnail": {"resource_address": result.destination}})
            else:
                failed.append({**item, "error_message": result.message})
        return _json(202, {"succeeded": succeeded, "failed": failed})

    async def find(self, caller: Caller, request: Request) -> Response:
        query = ListRequest.read(_query(request))
        entries = await self.thumbnails.find(caller, query)
        address = query.association_target_resource_address
        return _json(200, {"thumbnails": [_listed(entry, address) for entry in entries]})

    async def associate(self, caller: Caller, request: Request) -> Response:
        try:
            await self.thumbnails.associate(caller, AssociateRequest.read(await _body(request)))
        except ServiceError as error:
            if error.code in (Code.INVALID_ARGUMENT, Code.UNAUTHENTICATED):
                raise
            return _refusal(500, error.message)
        return Response(status_code=204)

    async def disassociate(self, caller: Caller, request: Request) -> Response:
        query = DisassociateRequest.read(_query(request))
        nothing: dict[str, list[object]] = {"succeeded": [], "failed": []}
        try:
            found = await self.thumbnails.disassociate(caller, query)
        except ServiceError as error:
            if error.code is Code.UNAVAILABLE:
                return _json(502, nothing)
            raise
        if not found:
            return _json(200, nothing)
        thumbnail, failure = resource_message(found[0]), found[1]
        if failure:
            return _json(502, nothing | {"failed": [thumbnail | {"error": failure.message}]})
        return _json(200, nothing | {"succeeded": [thumbnail]})


async def _body(request: Request) -> object:
    media_type = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    if media_type != "application/json" and not media_type.endswith("+json"):
        raise HTTPException(415, "The Content-Type must be application/json")
    try:
        return orjson.loads((await request.body()).removeprefix(codecs.BOM_UTF8))
    except orjson.JSONDecodeError as error:
        raise invalid(f"The body is not valid JSON: {error}") from None


def _query(request: Request) -> dict[str, object]:
    fields: dict[str, object] = {}
    for name, text in request.query_params.multi_items():
        if name in fields:
            raise invalid(f"{name}: is given twice")
        is_size = name in ("width", "height") and text.isascii() and text.isdigit()
        fields[name] = int(text) if is_size and len(text) < 10 else text
    return fields


def _listed(entry: Association, target_address: str) -> dict[str, Any]:
    listed = entry_message(entry, target_address)
    if entry.specification:
        listed["specification"] = {
            # Storage holds every number as a double, and typed clients refuse `64.0`.
            name: int(value) if type(value) is float and _is_whole(value) else value
            for name, value in entry.specification.items()
        }
    return listed


def _is_whole(number: float) -> bool:
    return number.is_integer() and abs(number) < 2**53
