"""The OpenAPI document of the Notification API."""

import functools
from typing import Any

import thumbtrio
from thumbtrio.api.notification import bodies, rules
from thumbtrio.api.openapi import Body, Builder, Schema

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
def document(needs_token: bool) -> Schema:
    api = Builder("thumbtrio Notification API", thumbtrio.__version__, "bearer")
    refusals = {status: api.response(why, bodies.Refusal) for status, why in _REFUSALS.items()}
    stream = {"description": _FRAMES, "content": {"text/event-stream": {}}}

    def operation(
        name: str, summary: str, reply: Body | None, body: Body | None = None, **fields: Any
    ) -> Schema:
        success = api.response("Done.", reply) if reply else stream
        return api.operation(name, {200: success, **refusals}, body, summary=summary, **fields)

    def groups(name: str, description: str) -> Schema:
        items = api.schema(bodies.FilterGroup)
        schema = {"type": "array", "items": items, "maxItems": bodies.MAX_GROUPS}
        content = {"application/json": {"schema": schema}}
        return {"name": name, "in": "query", "description": description, "content": content}

    create = operation("createQueue", "Ensure a durable queue", bodies.Queue, bodies.NewQueue)
    create["responses"]["201"] = api.response(
        "A queue with the id that was asked for is new.", bodies.Queue
    )
    subscription = [
        groups("filter_groups", "Required without a token, and for an update."),
        groups("previous_filter_groups", "With a token and filter_groups: what to replace."),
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
    return api.document(
        {PREFIX + path: item for path, item in paths.items()},
        security=api.bearer if needs_token else [],
    )
