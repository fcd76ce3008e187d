"""What every HTTP request must pass before an app sees it."""

import functools
from collections.abc import Callable, Collection
from urllib.parse import urlsplit

import attrs
import trio
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from thumbtrio.api.listening import is_loopback

_SLOWEST_UPLOAD = 2**16  # bytes a second
_LINGER = 2.0


def detail_response(status: int, reason: str) -> Response:
    return JSONResponse({"detail": reason}, status)


@attrs.frozen(kw_only=True)
class RequestRules:
    """`local_only` is for a server that checks no tokens: it keeps web pages away from it.

    `local_host` is the half of that which a loopback server with tokens needs.
    """

    local_only: bool
    local_host: bool = False
    allowed_origins: Collection[str] = ()
    max_body: int = 4 * 2**20
    read_timeout: float = 10.0
    refusal: Callable[[int, str], Response] = detail_response


@attrs.frozen
class Guard:
    """Gives the app a whole body in one message. The next tells of a disconnect or a shutdown."""

    app: ASGIApp
    rules: RequestRules
    closing: trio.Event

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await send({"type": "websocket.close"})
            return
        request = Request(scope, receive)
        try:
            self._check_caller(request.headers)
            unread = [{"type": "http.request", "body": await self._read_body(request)}]
        except ClientDisconnect:
            return
        except HTTPException as refusal:
            await self._refuse(refusal, receive, send)
            return

        async def replay() -> Message:
            return unread.pop() if unread else await self._wait_disconnect(receive)

        await self.app(scope, replay, send)

    def _check_caller(self, headers: Headers) -> None:
        # A web page can reach loopback by DNS rebinding, or by a cross-origin request.
        checks_host = self.rules.local_only or self.rules.local_host
        if checks_host and not _is_local(f"//{headers.get('host', 'localhost')}"):
            raise HTTPException(421, "This server is for one machine: the Host must be localhost")
        if not self.rules.local_only:
            return
        if origin := headers.get("origin"):
            foreign = not (_is_local(origin) or {origin, "*"} & {*self.rules.allowed_origins})
        else:
            foreign = headers.get("sec-fetch-site") == "cross-site"
        if foreign:
            raise HTTPException(403, "Without token verification, other sites may not call")

    async def _read_body(self, request: Request) -> bytes:
        if "content-length" not in request.headers and "transfer-encoding" not in request.headers:
            return b""  # In HTTP/1, which is all that is served, it then has none.
        too_large = HTTPException(413, f"The request is over {self.rules.max_body} bytes")
        if int(request.headers.get("content-length", 0)) > self.rules.max_body:
            raise too_large
        body = bytearray()
        with trio.move_on_after(self.rules.read_timeout) as waiting:
            async for chunk in request.stream():
                body += chunk
                if len(body) > self.rules.max_body:
                    raise too_large
                earned = waiting.deadline + len(chunk) / _SLOWEST_UPLOAD
                waiting.deadline = min(earned, trio.current_time() + self.rules.read_timeout)
            return bytes(body)
        raise HTTPException(408, "The request arrived too slowly")

    async def _refuse(self, refusal: HTTPException, receive: Receive, send: Send) -> None:
        response = self.rules.refusal(refusal.status_code, refusal.detail)
        headers = [*response.raw_headers, (b"connection", b"close")]
        async with trio.open_nursery() as nursery:
            # Closing on a client that is still sending would reset it before it read the answer.
            nursery.start_soon(self._wait_disconnect, receive)
            await send(
                {"type": "http.response.start", "status": refusal.status_code, "headers": headers}
            )
            await send({"type": "http.response.body", "body": response.body, "more_body": True})
            nursery.cancel_scope.relative_deadline = _LINGER
        await send({"type": "http.response.body"})

    async def _wait_disconnect(self, receive: Receive) -> Message:
        async def watch_client() -> None:
            while (await receive())["type"] != "http.disconnect":
                pass
            nursery.cancel_scope.cancel()

        async with trio.open_nursery() as nursery:
            nursery.start_soon(watch_client)
            await self.closing.wait()
            nursery.cancel_scope.cancel()
        return {"type": "http.disconnect"}


@functools.lru_cache(maxsize=64)
def _is_local(url: str) -> bool:
    try:
        return is_loopback(urlsplit(url).hostname or "")
    except ValueError:
        return False
