"""The OpenAPI document. Request schemas come from the models that validate the requests."""

from collections.abc import Mapping
from typing import Any

import orjson
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import BaseRoute, Route

from thumbtrio import __version__
from thumbtrio.api.openapi import Builder, Schema, query_parameters, reference
from thumbtrio.api.page import reference_page
from thumbtrio.api.thumbnails.requests import (
    MAX_ITEMS,
    NOT_BLANK,
    AssociateRequest,
    CreateRequest,
    DisassociateRequest,
    ListRequest,
)
from thumbtrio.api.thumbnails.service import LOSSY

THUMBNAILS, ASSOCIATIONS = "/v1alpha/thumbnails", "/v1alpha/associations"
DOCUMENT = "/api-docs/openapi.json"

_TEXT = {"type": "string"}
_ERRORS = {
    400: "The request is invalid.",
    401: "The token is missing or was not accepted.",
    403: "Storage denies the caller, or the service does not cover the address.",
    404: "There is no such source.",
    408: "The request took too long.",
    413: "The body is over 2 MiB.",
    415: "The body is not JSON.",
    500: "Storage did not take the association.",
    502: "Storage or the queue failed.",
}


def documentation_routes(defaults: Mapping[str, Any]) -> list[BaseRoute]:
    async def describe(_: Request) -> Response:
        return Response(document, media_type="application/json")

    async def page(_: Request) -> Response:
        return HTMLResponse(html)

    async def back_to_page(_: Request) -> Response:
        return Response(status_code=307, headers={"location": "../swagger-ui"})

    description = openapi(defaults)
    # The link is relative, so that it works below a proxy's path too.
    document, html = orjson.dumps(description), reference_page(description, f".{DOCUMENT}")
    return [
        Route(DOCUMENT, describe),
        Route("/swagger-ui", page),
        Route("/swagger-ui/", back_to_page),
    ]


def openapi(defaults: Mapping[str, Any]) -> Schema:
    api = Builder("Thumbnail API", f"v1alpha (thumbtrio {__version__})", "bearer_auth")
    document = api.document(_paths(api))
    schemas = document["components"]["schemas"]
    _add_request_rules(schemas, defaults)
    schemas |= _reply_schemas()
    return document


def _paths(api: Builder) -> Schema:
    def operation(
        name: str, summary: str, replies: Mapping[int, Schema], *errors: int, **fields: Any
    ) -> Schema:
        refusals = {n: api.response(_ERRORS[n], "Error") for n in (400, 401, 408, *errors)}
        responses = {**refusals, **replies}
        return api.operation(name, responses, summary=summary, security=api.bearer, **fields)

    create = operation(
        "createThumbnails",
        "Queue thumbnails of a file.",
        {202: api.response("At least one is queued.", "CreateReply")},
        *(403, 404, 413, 415, 502),
        body=CreateRequest,
    )
    find = operation(
        "getThumbnails",
        "List the thumbnails of a file or a folder.",
        {200: api.response("The first 1000, by thumbnail address.", "ListReply")},
        *(403, 502),
        parameters=query_parameters(ListRequest),
    )
    associate = operation(
        "associateThumbnail",
        "Record a picture as a thumbnail of a file or a folder.",
        {204: {"description": "It is stored."}},
        *(413, 415, 500),
        body=AssociateRequest,
    )
    disassociate = operation(
        "disassociateThumbnail",
        "Remove one association. The picture stays.",
        {
            200: api.response("It is removed, or there was none.", "DisassociateReply"),
            502: api.response("Storage failed.", "DisassociateReply"),
        },
        parameters=query_parameters(DisassociateRequest),
    )
    healthy = {200: api.response("All is well.", "Health")}
    unhealthy = {503: api.response("The service is stopping.", "Health")}
    return {
        THUMBNAILS: {"post": create, "get": find},
        ASSOCIATIONS: {"post": associate, "delete": disassociate},
        "/health": {"get": api.operation("healthCheck", healthy | unhealthy)},
        "/health/live": {"get": api.operation("liveHealthCheck", healthy)},
    }


def _add_request_rules(schemas: Schema, defaults: Mapping[str, Any]) -> None:
    """Add the rules that span several fields, which the models' own schemas lack."""
    # Clients look for the bound on the list, and not inside an anyOf.
    listed, _ = schemas["CreateRequest"]["properties"]["specifications"]["anyOf"]
    schemas["CreateRequest"]["properties"]["specifications"] = listed | {"type": ["array", "null"]}

    is_lossy = _with(encoding_format={"enum": LOSSY})
    if defaults["encoding_format"] in LOSSY:
        del is_lossy["required"]
    quality = {"if": is_lossy, "then": {"properties": {"quality": {"minimum": 1, "maximum": 100}}}}
    schemas["WantedImage"] |= quality
    schemas["ImageSpecification"] |= quality

    identified = _with(resource_identity={**_TEXT, "pattern": NOT_BLANK})
    schemas["AssociateRequest"] |= {
        "if": _with(target_type={"const": "FOLDER"}),
        "then": _with(thumbnail=identified, association_target={"not": identified}),
        "else": _with(thumbnail=identified, association_target=identified),
    }


def _reply_schemas() -> Schema:
    resource, wanted = reference("Resource"), reference("Wanted")
    entry = _object(
        target_type={"enum": ["FILE", "FOLDER"]},
        association_target=resource,
        thumbnail=resource,
        optional={"specification": {"type": "object"}, "create_time": _TEXT},
    )
    return {
        "Resource": _object(resource_address=_TEXT, optional={"resource_identity": _TEXT}),
        "CreateReply": _object(
            succeeded=_list(_object(specification=wanted, thumbnail=resource)),
            failed=_list(_object(specification=wanted, error_message=_TEXT)),
        ),
        "ListReply": _object(thumbnails=_list(entry)),
        "DisassociateReply": _object(
            succeeded=_list(resource),
            failed=_list(_object(resource_address=_TEXT, resource_identity=_TEXT, error=_TEXT)),
        ),
        "Health": _object(status={"enum": ["OK", "GRPC_UNAVAILABLE"]}),
        "Error": _object(source=_TEXT, error_message={**_TEXT, "maxLength": 4096}),
    }


def _with(**properties: object) -> Schema:
    return {"properties": properties, "required": list(properties)}


def _object(optional: Mapping[str, object] | None = None, **required: object) -> Schema:
    return {"type": "object", **_with(**required), "properties": {**required, **(optional or {})}}


def _list(items: Schema) -> Schema:
    return {"type": "array", "items": items, "maxItems": MAX_ITEMS}
