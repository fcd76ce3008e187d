"""Storage in a dictionary, for tests on virtual time."""

import hashlib
import itertools
import sys
from collections.abc import AsyncGenerator, Callable

import attrs
import trio

from thumbtrio.core.addresses import Resource, canonical
from thumbtrio.core.errors import Code, ServiceError
from thumbtrio.storage import PLAIN, Page, Storage, WriteOptions, too_large


@attrs.frozen
class StoredObject:
    data: bytes
    identity: str
    content_type: str


class MemoryStorage(Storage):
    """With `content_identities`, equal bytes get equal identities, as ETags do on S3."""

    def __init__(self, *, content_identities: bool = False) -> None:
        self.objects: dict[str, StoredObject] = {}
        self._content_identities = content_identities
        self._versions = itertools.count(1)

    def put(self, address: str, data: bytes, content_type: str = "") -> Resource:
        """Store an object at once, as somebody else would. Publishes no event."""
        if self._content_identities:
            identity = hashlib.sha256(data).hexdigest()[:16]
        else:
            identity = f"v{next(self._versions)}"
        self.objects[canonical(address)] = StoredObject(data, identity, content_type)
        return Resource(address, identity, len(data))

    async def stat(self, address: str) -> Resource | None:
        await trio.lowlevel.checkpoint()
        stored = self.objects.get(canonical(address))
        return Resource(address, stored.identity, len(stored.data)) if stored else None

    async def read(self, version: Resource, max_bytes: int) -> bytes:
        await trio.lowlevel.checkpoint()
        stored = self.objects.get(canonical(version.address))
        if not stored or stored.identity != version.identity:
            raise ServiceError(Code.NOT_FOUND, f"{version.address} has changed or gone")
        if len(stored.data) > max_bytes:
            raise too_large(max_bytes)
        return stored.data

    async def read_range(self, version: Resource, start: int, length: int) -> bytes:
        return (await self.read(version, sys.maxsize))[start : start + length]

    async def write(
        self, address: str, data: bytes, content_type: str, options: WriteOptions = PLAIN
    ) -> Resource:
        await trio.lowlevel.checkpoint()
        return self.put(address, data, content_type)

    async def delete(self, address: str) -> None:
        await trio.lowlevel.checkpoint()
        self.objects.pop(canonical(address), None)

    async def list(
        self, prefix: str, enters: Callable[[str], bool] | None = None
    ) -> AsyncGenerator[Page, None]:
        await trio.lowlevel.checkpoint()
        listed = [Resource(address, stored.identity) for address, stored in self.objects.items()]
        yield Page([version for version in listed if version.address.startswith(prefix)])
