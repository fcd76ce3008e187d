"""Storage behind Omniverse's Storage API."""

from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AsyncExitStack, aclosing, asynccontextmanager
from typing import Any, Self

import attrs

from thumbtrio.auth.credentials import FixedToken
from thumbtrio.core.addresses import Resource
from thumbtrio.core.errors import Code, ServiceError
from thumbtrio.rpc import storage_api as api
from thumbtrio.rpc.channel import Channel, Channels, ClientStream
from thumbtrio.runtime.tasks import gather
from thumbtrio.storage import PLAIN, Page, Storage, WriteOptions
from thumbtrio.storage.omniverse.redirects import transfer_client
from thumbtrio.storage.omniverse.settings import StorageSettings
from thumbtrio.storage.omniverse.transfers import Transfers

__all__ = ["OmniverseStorage", "StorageSettings", "open_omniverse_storage"]

_STATS_AT_ONCE = 32


@attrs.frozen
class OmniverseStorage(Storage):
    _channel: Channel
    _transfers: Transfers

    def as_caller(self, token: str | None) -> Self:
        """The same storage, seen with a caller's token in place of the service's."""
        caller = FixedToken(token)
        transfers = attrs.evolve(
            self._transfers, channel=self._transfers.channel.using(credentials=caller)
        )
        return type(self)(self._channel.using(credentials=caller), transfers)

    async def stat(self, address: str) -> Resource | None:
        try:
            reply = await self._channel.call(api.STAT, api.objects.StatRequest(address))
        except ServiceError as error:
            is_folder = error.code is Code.INVALID_ARGUMENT and address.endswith("/")
            if error.code is Code.NOT_FOUND or is_folder:
                return None
            raise
        version = _version(address, reply.resource_info)
        if not version.identity:
            raise ServiceError(Code.INTERNAL, "storage gave no identity for the file")
        return version

    async def read(self, version: Resource, max_bytes: int) -> bytes:
        return await self._read(lambda: self._transfers.read(version.identity, max_bytes))

    async def read_range(self, version: Resource, start: int, length: int) -> bytes:
        return await self._read(lambda: self._transfers.read_range(version.identity, start, length))

    async def _read(self, attempt: Callable[[], Awaitable[bytes]]) -> bytes:
        try:
            return await self._channel.persistently(attempt)
        except ServiceError as error:
            if error.code is Code.FAILED_PRECONDITION:  # S3's word for a version that was replaced
                raise ServiceError(Code.NOT_FOUND, error.message) from None
            raise

    async def write(
        self, address: str, data: bytes, content_type: str, options: WriteOptions = PLAIN
    ) -> Resource:
        """The API has no place for a content type."""
        identity = await self._channel.persistently(lambda: self._transfers.write(address, data))
        return Resource(address, identity, len(data))

    async def delete(self, address: str) -> None:
        try:
            await self._channel.call(api.DELETE, api.objects.DeleteRequest(address))
        except ServiceError as error:
            if error.code is not Code.NOT_FOUND:
                raise

    async def list(
        self, prefix: str, enters: Callable[[str], bool] | None = None
    ) -> AsyncGenerator[Page, None]:
        """Folder by folder, since the recursive listing gives no identities and skips nothing."""
        folders = [prefix]
        while folders:
            folder = folders.pop()
            try:
                async with aclosing(self._list_folder(folder)) as replies:
                    async for reply in replies:
                        below = (
                            sub.uri.removesuffix("/") + "/" for sub in reply.subfolder_addresses
                        )
                        folders += filter(enters, (sub for sub in below if sub != folder))
                        yield Page(await self._versions(reply.entries))
            except ServiceError as error:
                if error.code is Code.PERMISSION_DENIED and folder != prefix:
                    yield Page((), {folder: error.message})
                elif error.code is not Code.NOT_FOUND:
                    raise

    async def _list_folder(self, folder: str) -> AsyncGenerator[Any, None]:
        request = api.folders.ListStatRequest(api.folders.FolderAddress(folder))
        async with AsyncExitStack() as streams:

            async def begin() -> tuple[ClientStream[Any, Any], Any]:
                opening = self._channel.stream(api.LIST_STAT, request, end=True)
                stream = await streams.enter_async_context(opening)
                return stream, await self._next_page(stream)

            stream, reply = await self._channel.persistently(begin)
            while reply is not None:
                yield reply
                reply = await self._next_page(stream)

    async def _next_page(self, stream: ClientStream[Any, Any]) -> Any:
        with self._channel.deadline():
            return await anext(stream, None)

    async def _versions(self, entries: Sequence[Any]) -> Sequence[Resource]:
        listed = [_version(entry.resource_address, entry.resource_info) for entry in entries]
        versions = [version for version in listed if version.identity]
        bare = [version.address for version in listed if not version.identity]
        for start in range(0, len(bare), _STATS_AT_ONCE):
            versions += filter(None, await gather(self.stat, bare[start : start + _STATS_AT_ONCE]))
        return versions


def _version(address: str, info: Any) -> Resource:
    return Resource(
        address, info.resource_identity.encoded_identity, info.metadata.data_object_size
    )


@asynccontextmanager
async def open_omniverse_storage(
    channels: Channels, settings: StorageSettings
) -> AsyncIterator[OmniverseStorage]:
    channel = settings.object_channel(channels)
    async with transfer_client(channels.settings.tls_context()) as http:
        transfers = Transfers(channel.using(timeout=channels.settings.request_timeout), http)
        yield OmniverseStorage(channel, transfers)
