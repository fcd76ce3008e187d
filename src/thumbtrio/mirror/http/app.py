"""The ASGI app: routes a request, checks who is calling, and turns errors into statuses."""

import json
import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TypeVar

import attrs
import pydantic
import trio
from starlette.exceptions import HTTPException
from starlette.types import Receive, Scope, Send

from thumbtrio.core.errors import ServiceError
from thumbtrio.mirror.http import bodies
from thumbtrio.mirror.http.access import Access
from thumbtrio.mirror.http.catalog import Query
from thumbtrio.mirror.http.events import Events, relay
from thumbtrio.mirror.http.headers import cache_control, is_unchanged
from thumbtrio.mirror.http.messages import Reply, Request
from thumbtrio.mirror.http.openapi import document
from thumbtrio.mirror.http.paths import is_plain
from thumbtrio.mirror.http.sources import Sources
from thumbtrio.mirror.http.thumbnails import Thumbnails
from thumbtrio.mirror.http.tracker import Tracker
from thumbtrio.mirror.settings import STATES

log = logging.getLogger(__name__)

Model = TypeVar("Model", bound=pydantic.BaseModel)

MAX_REQUESTS = 1024
_THUMBS, _SOURCE = "/thumbs/", "/api/sources/"
_UNAVAILABLE = "The thumbnails are not available just now"
_FOR_STRANGERS = {422: "The source failed", 503: _UNAVAILABLE}  # A reason can name our paths.
_CORS = {
    "access-control-allow-origin": "*",
    "access-control-expose-headers": "ETag, Retry-After",
    "cross-origin-resource-policy": "cross-origin",
}
_PREFLIGHT = {
    "access-control-allow-methods": "GET, HEAD",
    "access-control-allow-headers": "If-None-Match",
    "access-control-max-age": "86400",
}


@attrs.define
class Backend:
    """What answers requests while one pipeline runs. `requests` are those in progress."""

    thumbnails: Thumbnails
    sources: Sources
    tracker: Tracker
    requests: set[trio.CancelScope] = attrs.field(factory=set)


@attrs.define
class App:
    """With no `backend`, whatever needs one is 503."""

    access: Access
    is_public: bool
    gallery: Mapping[str, Reply]
    events: Events = attrs.field(factory=Events)
    backend: Backend | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request.of(scope)
        has_token = self.access.has_token(request.headers, request.port)
        try:
            reply = await self._route(request, has_token, receive, send)
        except HTTPException as error:
            reason = error.detail if has_token else _FOR_STRANGERS.get(error.status_code)
            reply = Reply.refusal(error.status_code, reason or error.detail)
            reply.headers.update(error.headers or {})
        except ServiceError as error:
            log.debug("[HTTP] 503: %s", error)
            reply = Reply.refusal(503, error.message if has_token else _UNAVAILABLE)
        if reply:
            if reply.status >= 400 and self._is_open(request) and not has_token:
                reply.headers.update(_CORS)
            await _conditional(request, reply).send(send)

    def _is_open(self, request: Request) -> bool:
        return self.is_public and request.path.startswith(_THUMBS)

    async def _route(
        self, request: Request, has_token: bool, receive: Receive, send: Send
    ) -> Reply | None:
        """None once a stream has been sent."""
        path, is_open = request.path, self._is_open(request)
        if is_open and request.method == "OPTIONS":
            return Reply(204, _CORS | _PREFLIGHT)
        methods = ("POST",) if path == "/api/retry" else ("GET", "HEAD")
        if request.method not in methods:
            raise HTTPException(405, f"Use {methods[0]}", {"allow": ", ".join(methods)})
        if not path.startswith((_THUMBS, "/api/")):
            return self._page(request)
        if not has_token and not is_open:
            raise HTTPException(401, "Send the token as a bearer, or open the printed link")
        if path == "/api/events" and self.backend:
            return await self._stream(request, receive, send)
        with self._in_hand() as backend:
            if path.startswith(_THUMBS):
                return await self._thumbnail(backend.thumbnails, request, has_token)
            return await _api(backend, request, receive)
        raise HTTPException(503, _UNAVAILABLE)

    @contextmanager
    def _in_hand(self) -> Iterator[Backend]:
        """The block is cancelled if the pipeline ends before it does."""
        if not (backend := self.backend):
            raise HTTPException(503, _UNAVAILABLE)
        if len(backend.requests) >= MAX_REQUESTS:
            raise HTTPException(503, "Too many requests are in progress")
        with trio.CancelScope() as scope:
            backend.requests.add(scope)
            try:
                yield backend
            finally:
                backend.requests.remove(scope)

    def _page(self, request: Request) -> Reply:
        if request.path == "/" and (key := request.parameter("token")) is not None:
            cookie = self.access.set_cookie(key, request.port)
            return Reply(303, {"location": "/"} | ({"set-cookie": cookie} if cookie else {}), b"")
        if request.path == "/openapi.json":
            return Reply.json(document(self.is_public))
        if request.path not in self.gallery:
            raise HTTPException(404, "There is no such page")
        return self.gallery[request.path]

    async def _thumbnail(self, thumbnails: Thumbnails, request: Request, has_token: bool) -> Reply:
        path, accept = request.path.removeprefix(_THUMBS), request.headers.get("accept", "")
        found = await thumbnails.get(path, accept, public_only=not has_token)
        variant, shared = found.variant, self.is_public and found.is_public
        headers = {
            "content-type": variant.specification.format.content_type,
            "etag": f'"{found.version}"',
            "cache-control": cache_control(
                found.version, request.parameter("v"), variant.cache_control, shared
            ),
        }
        if found.negotiated:
            headers["vary"] = "Accept"
        return Reply(200, headers | _CORS if shared else headers, found.data)

    async def _stream(self, request: Request, receive: Receive, send: Send) -> Reply | None:
        reply = Reply(200, {"content-type": "text/event-stream", "x-accel-buffering": "no"})
        if request.method == "HEAD":
            return reply
        with self.events.subscribe() as frames:
            await reply.start(send)
            await relay(frames, receive, send)
        return None


def _conditional(request: Request, reply: Reply) -> Reply:
    etag, known = reply.headers.get("etag"), request.headers.get("if-none-match")
    if etag and known and is_unchanged(known, etag):
        return Reply(304, {k: v for k, v in reply.headers.items() if k != "content-type"})
    return reply


async def _api(backend: Backend, request: Request, receive: Receive) -> Reply:
    match request.path:
        case "/api/status":
            return Reply.json(backend.sources.status())
        case "/api/problems":
            return Reply.json(backend.sources.problems())
        case "/api/sources":
            return await _list(backend.sources, request)
        case "/api/retry":
            return _retry(backend.sources, (await receive())["body"])
    name = request.path.removeprefix(_SOURCE)
    if is_plain(name) and (description := await backend.tracker.examine(name)):
        return Reply.json(description)
    raise HTTPException(404, "There is no such source")


async def _list(sources: Sources, request: Request) -> Reply:
    given = {k: v if k == "state" or len(v) > 1 else v[0] for k, v in request.query.items()}
    asked = _parse(bodies.Listing, given)
    query = Query(
        asked.prefix, frozenset(asked.state or STATES), asked.q.casefold(), asked.reason or None
    )
    after = bytes.fromhex(asked.cursor).decode(errors="surrogateescape")
    page, last = await sources.page(query, after, asked.limit, bool(asked.delimiter))
    return Reply.json(page | {"next": last and last.encode(errors="surrogateescape").hex()})


def _retry(sources: Sources, body: bytes) -> Reply:
    try:
        asked = _parse(bodies.Retry, json.loads(body))
    except (ValueError, RecursionError):
        raise HTTPException(400, "The body is not JSON") from None
    if not asked.model_fields_set:
        raise HTTPException(400, "Give `sources` or `reason`")
    return Reply.json({"retried": sources.retry(asked.sources, asked.reason or None)}, 202)


def _parse(model: type[Model], given: object) -> Model:
    try:
        return model.model_validate(given)
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"])) or "body"
        raise HTTPException(400, f"{where}: {first['msg']}") from None
