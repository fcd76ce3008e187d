"""Handlers for a gRPC server: plain Trio functions, one kind for each shape of call.

A handler that raises ServiceError ends its call with that status. One whose client has gone, or
whose deadline has passed, is cancelled.
"""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any

import attrs
import trio

from thumbtrio.core.errors import Code, ServiceError
from thumbtrio.rpc.link import Link
from thumbtrio.rpc.messages import Method, Request, Response
from thumbtrio.rpc.stream import Stream
from thumbtrio.runtime.bridge import Bridge

MAX_REQUEST_BYTES = 4 * 2**20
_DRAIN_SECONDS = 1

Metadata = Mapping[str, str]
"""A request's headers, by their lower-case names."""


class ServerStream(Stream[Request, Response]):
    """The server's end of a call. Response headers go out with the first message, not before.

    A handler that is reading requests gets those that its client sent before leaving, and is
    cancelled when it asks for more: a consumer's last acknowledgements count.
    """

    _unreadable = Code.INVALID_ARGUMENT

    def __init__(self, bridge: Bridge, link: Link, route: "Route", metadata: Metadata) -> None:
        super().__init__(bridge, link, route.method.parse_request, MAX_REQUEST_BYTES)
        self.metadata = metadata
        self.cancel_scope = trio.CancelScope()
        self._reading = route.reads_requests

    async def receive_request(self) -> Request:
        try:
            return await self.receive()
        except trio.EndOfChannel:
            raise ServiceError(Code.INVALID_ARGUMENT, "the call has no request") from None

    def on_end(self, error: ServiceError | None) -> None:
        super().on_end(error)
        if error and self._reading:
            drain_until = trio.current_time() + _DRAIN_SECONDS
            self.cancel_scope.deadline = min(self.cancel_scope.deadline, drain_until)
        elif error:
            self.cancel_scope.cancel()

    async def _wait_data(self) -> None:
        if self._error:
            self.cancel_scope.cancel()
            await trio.lowlevel.checkpoint()
        if self._ended:
            self._reading = False
        await super()._wait_data()


@attrs.frozen
class Route:
    method: Method[Any, Any]
    run: Callable[[ServerStream[Any, Any]], Awaitable[Any]]
    is_unary: bool = False
    reads_requests: bool = False


def unary(
    method: Method[Request, Response], handle: Callable[[Request, Metadata], Awaitable[Response]]
) -> Route:
    async def run(stream: ServerStream[Request, Response]) -> Response:
        return await handle(await stream.receive_request(), stream.metadata)

    return Route(method, run, is_unary=True)


def server_streaming(
    method: Method[Request, Response],
    handle: Callable[[Request, ServerStream[Request, Response]], Awaitable[None]],
) -> Route:
    async def run(stream: ServerStream[Request, Response]) -> None:
        await handle(await stream.receive_request(), stream)

    return Route(method, run)


def bidirectional(
    method: Method[Request, Response],
    handle: Callable[[ServerStream[Request, Response]], Awaitable[None]],
) -> Route:
    return Route(method, handle, reads_requests=True)
