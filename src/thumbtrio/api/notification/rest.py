"""The Notification API over REST."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

import attrs
import prometheus_client
from pydantic import BaseModel
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Mount, Route
from starlette.types import ASGIApp, Receive, Scope, Send

from thumbtrio.api.guard import detail_response
from thumbtrio.api.http import HTTP_STATUS
from thumbtrio.api.notification import bodies, openapi, rules
from thumbtrio.api.notification.service import Service
from thumbtrio.api.notification.sse import EventStream
from thumbtrio.auth.tokens import Principal
from thumbtrio.core.errors import Code, ServiceError
from thumbtrio.core.integers import rounding_problem, with_exact_integers

M = TypeVar("M", bound=BaseModel)
Stream = Callable[[Request, Principal, EventStream], Awaitable[None]]

_MAX_QUERY_VALUE = 65536


@attrs.frozen
class RestHandlers:
    _service: Service

    def app(self) -> ASGIApp:
        routes = [
            Route("/events", self._publish, methods=["POST"]),
            Route("/events/batch", self._publish_batch, methods=["POST"]),
            Route("/events/stream", _Streaming(self._service, self._stream)),
            Route("/events/stream-durable", _Streaming(self._service, self._stream_durable)),
            Route("/queues/durable", self._queue, methods=["POST", "PATCH", "DELETE"]),
            Route("/health", self._health),
            Route("/metrics/channel-pool", self._channel_pool),
        ]
        cors = Middleware(
            CORSMiddleware,
            allow_origins=self._service.settings.allowed_origins,
            allow_methods=["GET", "POST", "PATCH", "DELETE"],
            allow_headers=["Authorization", "Last-Event-ID"],
        )
        return Starlette(
            routes=[
                Mount(openapi.PREFIX, routes=routes),
                Mount("/api/v1", routes=routes),
                Route("/metrics", self._metrics),
                Route("/openapi.json", self._openapi),
            ],
            middleware=[cors] if self._service.settings.allowed_origins else [],
            exception_handlers=dict.fromkeys([ServiceError, HTTPException, Exception], _refuse),
        )

    async def _read(self, request: Request, model: type[M]) -> tuple[Principal, M]:
        caller = await self._service.identify(request.headers.get("authorization"))
        body = await request.body()
        return caller, bodies.parse(model, with_exact_integers(body, bodies.load_json(body)))

    async def _publish(self, request: Request) -> Response:
        caller, body = await self._read(request, bodies.Publication)
        [reason] = await self._service.publish(caller, [body.event.read("event")], rounding_problem)
        return _reply(bodies.Published(result=_result(body.event, reason)))

    async def _publish_batch(self, request: Request) -> Response:
        caller, body = await self._read(request, bodies.Batch)
        rules.check_batch_size(len(body.events))
        events = [event.read("events", index) for index, event in enumerate(body.events)]
        reasons = await self._service.publish(caller, events, rounding_problem)
        return _reply(bodies.BatchPublished(results=list(map(_result, body.events, reasons))))

    async def _queue(self, request: Request) -> Response:
        by_method = {"POST": self._create, "PATCH": self._update, "DELETE": self._delete}
        return await by_method[request.method](request)

    async def _create(self, request: Request) -> Response:
        caller, body = await self._read(request, bodies.NewQueue)
        groups = bodies.read_groups(body.filter_groups)
        queue = await self._service.create_queue(caller, body.queue_id, groups)
        status = 201 if queue.created and body.queue_id else 200
        return _reply(bodies.Queue(queue_id=queue.queue_id, created=queue.created), status)

    async def _update(self, request: Request) -> Response:
        caller, body = await self._read(request, bodies.QueueUpdate)
        current = bodies.read_groups(body.current_filter_groups)
        new = bodies.read_groups(body.new_filter_groups)
        await self._service.update_queue(caller, body.queue_id, current, new)
        return _reply(bodies.Done())

    async def _delete(self, request: Request) -> Response:
        caller = await self._service.identify(request.headers.get("authorization"))
        await self._service.delete_queue(caller, _query(request, "queue_id") or "")
        return _reply(bodies.Done())

    async def _stream_durable(self, request: Request, caller: Principal, out: EventStream) -> None:
        queue_id = _query(request, "queue_id") or ""
        async with self._service.durable_feed(caller, queue_id, auto_ack=True) as feed:
            await out.relay(feed, queue_id)

    async def _stream(self, request: Request, caller: Principal, out: EventStream) -> None:
        asked = _subscription(request)
        groups = bodies.read_groups(asked.filter_groups)
        previous = bodies.read_groups(asked.previous_filter_groups)
        if (token := request.headers.get("last-event-id")) is None:
            token = _query(request, "reconnect_token")
        else:
            rules.check_reconnect_token(token, "Last-Event-ID")
            if not previous:  # A browser's reconnect repeats the URL that it first opened.
                groups = []
        token = await self._service.subscribe(caller, token, groups, previous)
        async with self._service.non_durable_feed(caller, token) as feed:
            await out.relay(feed, token)

    async def _health(self, _: Request) -> Response:
        return _reply(bodies.Health())

    async def _channel_pool(self, _: Request) -> Response:
        used, total = self._service.open_streams, self._service.settings.max_streams
        pool = bodies.ChannelPool(
            utilization_percent=100 * used / total, channels_in_use=used, channels_total=total
        )
        return _reply(pool)

    async def _metrics(self, _: Request) -> Response:
        text = prometheus_client.generate_latest(self._service.metrics)
        return Response(text, media_type=prometheus_client.CONTENT_TYPE_LATEST)

    async def _openapi(self, _: Request) -> Response:
        return JSONResponse(openapi.document(self._service.settings.tokens.verifies))


@attrs.frozen
class _Streaming:
    _service: Service
    _stream: Stream

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request, out = Request(scope), EventStream(receive, send)
        if request.method != "GET":  # Not even HEAD, which would acknowledge events unseen.
            raise HTTPException(405, headers={"Allow": "GET"})
        try:
            async with self._service.admit_stream(request.headers.get("authorization")) as caller:
                await self._stream(request, caller, out)
        except ServiceError as error:
            if not out.started:
                raise
            await out.end(error)
        else:
            await out.end(None)


def _query(request: Request, name: str) -> str | None:
    values = request.query_params.getlist(name)
    if len(values) > 1:
        raise rules.Malformed((name,), "is given more than once")
    if values and len(values[0]) > _MAX_QUERY_VALUE:
        raise rules.Malformed((name,), f"has over {_MAX_QUERY_VALUE} characters")
    return values[0] if values else None


def _subscription(request: Request) -> bodies.Subscription:
    texts = {name: _query(request, name) for name in bodies.Subscription.model_fields}
    try:
        lists = {name: bodies.load_json(text, name) for name, text in texts.items() if text}
        return bodies.parse(bodies.Subscription, lists)
    except rules.Malformed as error:
        unknown_type = error.path[-1] == "filter_type" and error.kind != "missing"
        raise (rules.BrokenRule if unknown_type else rules.BadRequest)(error.message) from None


def _result(event: bodies.Event, reason: str | None) -> bodies.Result:
    return bodies.Result(event=event, success=reason is None, failure_reason=reason)


def _reply(body: BaseModel, status: int = 200) -> Response:
    return Response(body.model_dump_json(), status, media_type="application/json")


async def _refuse(request: Request, error: Exception) -> Response:
    match error:
        case rules.Malformed():
            part = "body" if request.method in ("POST", "PATCH") else "query"
            path = ["header" if error.path == ("Last-Event-ID",) else part, *error.path]
            problem = bodies.Problem(loc=path, msg=error.problem, type=error.kind)
            return _reply(bodies.Refusal(detail=[problem]), 422)
        case rules.BrokenRule():
            return detail_response(422, error.message)
        case ServiceError():
            response = detail_response(HTTP_STATUS.get(error.code, 500), error.message)
            if error.code is Code.UNAUTHENTICATED:
                response.headers["WWW-Authenticate"] = "Bearer"
            return response
        case HTTPException():
            return JSONResponse({"detail": error.detail}, error.status_code, error.headers)
    return detail_response(500, "Internal Server Error")
