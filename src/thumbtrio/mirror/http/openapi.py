"""The OpenAPI document of `watch --http`."""

import functools
from typing import Any

import thumbtrio
from thumbtrio.api.openapi import Builder, Schema, query_parameters
from thumbtrio.core.specification import Format
from thumbtrio.mirror.http import bodies

_REFUSALS = {
    400: "A parameter or the body is malformed.",
    401: "The token is missing or wrong.",
    404: "There is no such source or variant, or it is excluded.",
    421: "The server listens on loopback, and the Host is another.",
    422: "The source failed.",
    503: "Try again after Retry-After seconds.",
}
_EVENTS = "One `data` line for each change: `type`, `timestamp`, and the source as `data`."


def _parameter(name: str, place: str, description: str) -> Schema:
    in_path = place == "path"
    schema = {"type": "string", **({"minLength": 1} if in_path else {})}
    fields = {"required": in_path, "description": description, "schema": schema}
    return {"name": name, "in": place, **fields}


@functools.cache
def document(is_public: bool) -> Schema:
    api = Builder("thumbtrio", thumbtrio.__version__, "bearer")

    def operation(
        name: str, summary: str, replies: dict[int, Schema], *refusals: int, **fields: Any
    ) -> Schema:
        for status in 401, 421, 503, *refusals:
            replies[status] = api.response(_REFUSALS[status], bodies.Refusal)
        return api.operation(name, replies, summary=summary, **fields)

    pictures: Schema = {format.content_type: {} for format in Format}
    thumbnail = operation(
        "getThumbnail",
        "The current thumbnail, made first if need be",
        {
            200: {"description": "The thumbnail.", "content": pictures},
            304: {"description": "If-None-Match has its ETag."},
        },
        404,
        422,
        parameters=[
            _parameter("variant", "path", "The name of a variant."),
            _parameter("path", "path", "A source's path; with `.FORMAT` added, Accept is ignored."),
            _parameter("v", "query", "The thumbnail's `version`, which makes the reply immutable."),
            _parameter("If-None-Match", "header", "ETags."),
        ],
        security=[*api.bearer, {}] if is_public else api.bearer,
    )
    listing = operation(
        "listSources",
        "Describe files, in order of path",
        {200: api.response("One page.", bodies.Page)},
        400,
        parameters=query_parameters(bodies.Listing),
    )
    source = operation(
        "getSource",
        "Describe one file, as it is now",
        {200: api.response("Its description.", bodies.Source)},
        404,
        parameters=[_parameter("source", "path", "Its path below SOURCE.")],
    )
    queued = api.response("They will be tried again.", bodies.Retried)
    retry = operation("retry", "Try failed sources again", {202: queued}, 400, body=bodies.Retry)
    groups = api.response("The 1,000 largest groups, largest first.", bodies.Problems)
    status = api.response("The settings and the counts.", bodies.Status)
    stream = {"description": _EVENTS, "content": {"text/event-stream": {}}}
    paths = {
        "/thumbs/{variant}/{path}": {"get": thumbnail},
        "/api/sources": {"get": listing},
        "/api/sources/{source}": {"get": source},
        "/api/retry": {"post": retry},
        "/api/problems": {"get": operation("problems", "Count files by reason", {200: groups})},
        "/api/status": {"get": operation("status", "Count files by state", {200: status})},
        "/api/events": {"get": operation("events", "Follow changes", {200: stream})},
    }
    return api.document(paths, security=api.bearer)
