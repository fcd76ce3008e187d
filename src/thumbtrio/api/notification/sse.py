"""Server-sent events."""

from typing import Any

import orjson
import trio
from starlette.types import Receive, Send

from thumbtrio.api.http import HTTP_STATUS
from thumbtrio.api.notification.feed import Feed
from thumbtrio.core.errors import ServiceError
from thumbtrio.core.events import Delivery, utc_now

_PING_SECONDS = 10
_HEADERS = [
    (b"content-type", b"text/event-stream; charset=utf-8"),
    (b"cache-control", b"no-store"),
    (b"x-accel-buffering", b"no"),
]


def _frame(name: bytes, data: dict[str, Any]) -> bytes:
    return b"event: %b\r\ndata: %b\r\n\r\n" % (name, orjson.dumps(data, option=orjson.OPT_UTC_Z))


class EventStream:
    """One response. Until it has `started`, an error can still be an HTTP status."""

    def __init__(self, receive: Receive, send: Send) -> None:
        self._receive = receive
        self._send = send
        self.started = False

    async def relay(self, feed: Feed, token: str) -> None:
        """Until the client leaves or the server closes."""
        self.started = True
        await self._send({"type": "http.response.start", "status": 200, "headers": _HEADERS})
        hello = {"message": "Connection established", "reconnect_token": token}
        await self._write(b"id: %b\r\n%b" % (token.encode(), _frame(b"connected", hello)))
        async with trio.open_nursery() as nursery:
            nursery.start_soon(feed.relay_and_ack, self._deliver)
            nursery.start_soon(self._keep_alive)
            while (await self._receive())["type"] != "http.disconnect":
                pass
            nursery.cancel_scope.cancel()

    async def end(self, error: ServiceError | None) -> None:
        if error:
            report = {
                "message": error.message,
                "status_code": HTTP_STATUS.get(error.code, 500),
                "grpc_code": [error.code.value, error.code.name.lower().replace("_", " ")],
            }
            await self._write(_frame(b"error", report))
        await self._send({"type": "http.response.body"})

    async def _deliver(self, delivery: Delivery) -> None:
        for event in delivery.events:
            data = {
                "event_type": event.event_type,
                "principal_identity": event.principal_identity,
                "occurred_at": event.occurred_at,
                "published_at": event.published_at,
                "message": event.message,
            }
            await self._write(_frame(b"event", data))

    async def _keep_alive(self) -> None:
        while True:
            await trio.sleep(_PING_SECONDS)
            await self._write(f": ping - {utc_now()}\r\n\r\n".encode())

    async def _write(self, data: bytes) -> None:
        await self._send({"type": "http.response.body", "body": data, "more_body": True})
