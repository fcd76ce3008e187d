"""One AMQP connection for Trio. It is opened on first use, and again after any loss."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from typing import TypeVar, TypeVarTuple

import aiormq
import trio
from aiormq import exceptions
from aiormq.abc import AbstractChannel as Channel
from aiormq.abc import AbstractConnection
from yarl import URL

from thumbtrio.core.errors import Code, ServiceError
from thumbtrio.runtime.bridge import Bridge

__all__ = ["Channel", "Connection", "open_connection"]

T = TypeVar("T")
Args = TypeVarTuple("Args")

_CALL_SECONDS = 15
_CLOSE_SECONDS = 2
_CODES = {
    exceptions.AuthenticationError: Code.UNAUTHENTICATED,
    exceptions.ProbableAuthenticationError: Code.UNAUTHENTICATED,
    exceptions.ConnectionNotAllowed: Code.PERMISSION_DENIED,
    exceptions.ChannelAccessRefused: Code.PERMISSION_DENIED,
    exceptions.ChannelNotFoundEntity: Code.NOT_FOUND,
    exceptions.ChannelPreconditionFailed: Code.INTERNAL,
}


class Connection:
    def __init__(self, bridge: Bridge, url: str) -> None:
        self.bridge = bridge
        self._url = URL(url)
        self._name = f"RabbitMQ at {self._url.host_port_subcomponent}"
        self._connecting = asyncio.Lock()
        self._current: AbstractConnection | None = None

    async def call(self, function: Callable[[*Args], Awaitable[T]], *args: *Args) -> T:
        """Await an asyncio function that talks to the broker. Raises ServiceError."""
        with trio.move_on_after(_CALL_SECONDS):
            try:
                return await self.bridge.run(function, *args)
            except Exception as error:  # The library's errors have no common base.
                raise self.explain(error) from None
        raise ServiceError(Code.DEADLINE_EXCEEDED, f"{self._name}: no answer in {_CALL_SECONDS} s")

    def explain(self, error: BaseException | None) -> ServiceError:
        code = next((c for kind, c in _CODES.items() if isinstance(error, kind)), Code.UNAVAILABLE)
        # The text of a RuntimeError can include the URL.
        has_safe_text = isinstance(error, Exception) and not isinstance(error, RuntimeError)
        reason = (has_safe_text and str(error)) or "connection lost"
        return ServiceError(code, f"{self._name}: {reason}")

    @asynccontextmanager
    async def channel(self) -> AsyncIterator[Channel]:
        """A new channel for the block, since the broker closes a channel at any refusal."""
        channel = await self.call(self.open_channel)
        try:
            yield channel
        finally:
            await self._close(channel.close)

    async def has_queue(self, name: str) -> bool:
        async with self.channel() as channel:
            try:
                await self.call(lambda: channel.queue_declare(name, passive=True))
            except ServiceError as error:
                if error.code is not Code.NOT_FOUND:
                    raise
                return False
        return True

    async def open_channel(self) -> Channel:
        """Runs on the asyncio thread: pass it to `call`."""
        async with self._connecting:
            if not (self._current and self._current.is_opened):
                try:
                    self._current = await aiormq.connect(self._url)
                except exceptions.InvalidFrameError as error:
                    if "OpenOk" not in str(error):
                        raise
                    refusal = f"no access to a virtual host {self._url.path[1:] or '/'}"
                    raise exceptions.ChannelAccessRefused(refusal) from None
        return await self._current.channel(on_return_raises=True)

    async def aclose(self) -> None:
        if self._current:
            await self._close(self._current.close)

    async def _close(self, close: Callable[[], Awaitable[object]]) -> None:
        """Clean up, even while cancelled, but briefly: the broker may be gone."""
        with trio.move_on_after(_CLOSE_SECONDS, shield=True), suppress(ServiceError):
            await self.call(close)


@asynccontextmanager
async def open_connection(bridge: Bridge, url: str) -> AsyncIterator[Connection]:
    connection = Connection(bridge, url)
    try:
        yield connection
    finally:
        await connection.aclose()
