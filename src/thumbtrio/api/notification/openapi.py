"""The OpenAPI document of the REST face. Its schemas come from the models that parse requests."""

import functools
from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

import thumbtrio
from thumbtrio.api.notification import bodies, rules

PREFIX = "/api/v1beta"

_REFUSALS = {
    400: "The request makes no sense.",
    401: "The token is missing, invalid or expired.",
    403: "The token lacks a permission.",
    404: "There is no such queue.",
    408: "The request arrived too slowly.",
    413: "The request is over 4 MiB.",
    422: "A field is malformed, or a filter is against the rules.",
    500: "The broker or the identity provider failed.",
    503: "Too many streams are open, or the broker is unavailable.",
}
_FRAMES = "A `connected` frame, an `event` frame for each event, and last perhaps an `error` frame."
_TOKEN = {"type": "string", "pattern": f"^{rules.RECONNECT_TOKEN}$"}
_QUEUE_ID = {
    "name": "queue_id",
    "in": "query",
    "required": True,
    "schema": {"type": "string", "pattern": f"^{rules.QUEUE_ID}$"},
}


@functools.cache
def document(needs_token: bool) -> dict[str, Any]:
    models: list[type[BaseModel]] = [bodies.FilterGroup]

    def json(model: type[BaseModel]) -> dict[str, Any]:
        models.append(model)
        return {"application/json": {"schema": _reference(model)}}

    def operation(
        name: str,
        summary: str,
        reply: type[BaseModel] | None,
        body: type[BaseModel] | None = None,
        **more: Any,
    ) -> dict[str, Any]:
        refusal = json(bodies.Refusal)
        responses = {
            str(n): {"description": why, "content": refusal} for n, why in _REFUSALS.items()
        }
        responses["200"] = (
            {"description": "Done.", "content": json(reply)}
            if reply
            else {"description": _FRAMES, "content": {"text/event-stream": {}}}
        )
        if body:
            more["requestBody"] = {"required": True, "content": json(body)}
        return {"operationId": name, "summary": summary, "responses": responses, **more}

    create = operation("createQueue", "Ensure a durable queue", bodies.Queue, bodies.NewQueue)
    create["responses"]["201"] = {
        "description": "A queue with the id that was asked for is new.",
        "content": json(bodies.Queue),
    }
    subscription = [
        _groups("filter_groups", "Required without a token, and for an update."),
        _groups("previous_filter_groups", "With a token and filter_groups: what to replace."),
        {"name": "Last-Event-ID", "in": "header", "schema": _TOKEN},
        {"name": "reconnect_token", "in": "query", "schema": _TOKEN, "deprecated": True},
    ]
    paths = {
        "/events": {
            "post": operation("publish", "Publish an event", bodies.Published, bodies.Publication)
        },
        "/events/batch": {
            "post": operation("publishBatch", "Publish events", bodies.BatchPublished, bodies.Batch)
        },
        "/events/stream": {
            "get": operation("stream", "Consume a non-durable queue", None, parameters=subscription)
        },
        "/events/stream-durable": {
            "get": operation("streamDurable", "Consume a queue", None, parameters=[_QUEUE_ID])
        },
        "/queues/durable": {
            "post": create,
            "patch": operation("updateQueue", "Change filters", bodies.Done, bodies.QueueUpdate),
            "delete": operation(
                "deleteQueue", "Delete a queue", bodies.Done, parameters=[_QUEUE_ID]
            ),
        },
        "/health": {"get": operation("health", "Check liveness", bodies.Health, security=[])},
        "/metrics/channel-pool": {
            "get": operation("channelPool", "Count open streams", bodies.ChannelPool, security=[])
        },
    }
    _, schemas = models_json_schema(
        [(model, "validation") for model in dict.fromkeys(models)],
        ref_template="#/components/schemas/{model}",
    )
    return {
        "openapi": "3.1.0",
        "info": {"title": "thumbtrio Notification API", "version": thumbtrio.__version__},
        "security": [{"bearer": []}] if needs_token else [],
        "paths": {PREFIX + path: item for path, item in paths.items()},
        "components": {
            "schemas": schemas["$defs"],
            "securitySchemes": {"bearer": {"type": "http", "scheme": "bearer"}},
        },
    }


def _reference(model: type[BaseModel]) -> dict[str, str]:
    return {"$ref": f"#/components/schemas/{model.__name__}"}


def _groups(name: str, description: str) -> dict[str, Any]:
    schema = {
        "type": "array",
        "items": _reference(bodies.FilterGroup),
        "maxItems": bodies.MAX_GROUPS,
    }
    content = {"application/json": {"schema": schema}}
    return {"name": name, "in": "query", "description": description, "content": content}
