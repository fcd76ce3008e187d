"""Reads and writes. We ask for the bytes in the stream, and follow whatever storage decides."""

import math
from contextlib import suppress

import attrs
import httpx
import trio

from thumbtrio.core.errors import Code, ServiceError
from thumbtrio.rpc import storage_api as api
from thumbtrio.rpc.channel import Channel
from thumbtrio.rpc.messages import runtime
from thumbtrio.rpc.storage_api import objects
from thumbtrio.storage import no_ranges, too_large
from thumbtrio.storage.omniverse import redirects

_CHUNK_BYTES = 2**20
_PART_BYTES = 8 * 2**20
_ABORT_SECONDS = 2

_ReadRequest = runtime(objects.ReadRequest)
_WriteRequest = runtime(objects.WriteRequest)


@attrs.define
class _Download:
    """The chunks are joined once: a buffer that grows is moved again and again."""

    _max_bytes: int
    chunks: list[bytes] = attrs.field(factory=list)
    size: int = 0

    def add(self, chunk: bytes) -> None:
        self.size += len(chunk)
        self.check(self.size)
        self.chunks.append(chunk)

    def check(self, size: int) -> None:
        if size > self._max_bytes:
            raise too_large(self._max_bytes)


@attrs.frozen
class Transfers:
    """Each method is one attempt, under one deadline."""

    channel: Channel
    _http: httpx.AsyncClient

    async def read(self, identity: str, max_bytes: int) -> bytes:
        channel, body = self.channel, objects.DownloadPreference.BODY
        request = _ReadRequest(
            resource_identity={"encoded_identity": identity}, download_preference=body
        )
        content, declared = _Download(max_bytes), None
        with channel.deadline():
            async with channel.stream(api.READ, request, end=True, timed=True) as stream:
                async for reply in stream:
                    if reply.metadata.HasField("data_object_size"):
                        declared = reply.metadata.data_object_size
                        content.check(declared)
                    if reply.HasField("redirect"):
                        await redirects.download(self._http, reply.redirect, content.add)
                    content.add(reply.chunk.chunk)
        if declared not in (None, size := content.size):
            raise ServiceError(Code.DATA_LOSS, f"storage sent {size:,} of {declared:,} bytes")
        return b"".join(content.chunks)

    async def read_range(self, identity: str, start: int, length: int) -> bytes:
        """The API has no ranges, but the web server behind a redirect usually has."""
        channel, redirect = self.channel, objects.DownloadPreference.REDIRECT
        request = _ReadRequest(
            resource_identity={"encoded_identity": identity}, download_preference=redirect
        )
        with channel.deadline():
            async with channel.stream(api.READ, request, end=True, timed=True) as stream:
                async for reply in stream:
                    if reply.HasField("redirect"):
                        return await redirects.download_range(
                            self._http, reply.redirect, start, length
                        )
                    if reply.HasField("chunk"):
                        break
        raise no_ranges()

    async def write(self, address: str, data: bytes) -> str:
        """Returns the identity of the version written."""
        with self.channel.deadline():
            reply = await self._write_body(address, data)
            info = reply.resource_info
            if reply.write_redirect is not None:
                info = await self._write_redirected(address, data, reply.write_redirect)
            elif reply.multipart_upload is not None:
                info = await self._write_in_parts(address, data, reply.multipart_upload)
        if not (info and info.resource_identity and info.resource_identity.encoded_identity):
            raise ServiceError(Code.INTERNAL, "storage gave no identity for what was written")
        return info.resource_identity.encoded_identity

    async def _write_body(self, address: str, data: bytes) -> objects.WriteResponse:
        """Returns storage's final reply: the result, or another way to send the bytes."""
        opening = _WriteRequest()
        opening.params.destination_resource_address = address
        opening.params.data_object_size = len(data)
        opening.params.upload_preference = objects.UploadPreference.BODY
        async with self.channel.stream(api.WRITE, opening, timed=True) as stream:

            async def send_body() -> None:
                for start in range(0, len(data), _CHUNK_BYTES):
                    chunk = {"chunk": data[start : start + _CHUNK_BYTES]}
                    await stream.send(_WriteRequest(chunk=chunk))
                stream.half_close()

            # Send a small body before storage accepts it: that usually saves a round trip.
            if sent := len(data) <= _CHUNK_BYTES:
                await send_body()
            async for reply in stream:
                if reply.write_chunks_accepted is None:
                    if reply.resource_info is not None:
                        await stream.wait_ended()
                    return reply
                if not sent:
                    await send_body()
                    sent = True
        return objects.WriteResponse()

    async def _write_redirected(
        self, address: str, data: bytes, redirect: objects.WriteRedirectProperties
    ) -> objects.ResourceInfo | None:
        headers = await redirects.upload(self._http, redirect, data)
        request = objects.CompleteRedirectUploadRequest(address, headers)
        return (await self.channel.call(api.COMPLETE_REDIRECT, request)).resource_info

    async def _write_in_parts(
        self, address: str, data: bytes, upload: objects.CreateMultipartUploadResponse
    ) -> objects.ResourceInfo | None:
        try:
            parts = await self._upload_parts(address, data, upload)
            request = objects.CompleteMultipartUploadRequest(upload.upload_id, address, parts)
            return (await self.channel.call(api.COMPLETE_MULTIPART, request)).resource_info
        except BaseException:
            # Parts that are left behind are billed for.
            with trio.move_on_after(_ABORT_SECONDS, shield=True), suppress(ServiceError):
                abort = objects.AbortMultipartUploadRequest(upload.upload_id, address)
                await self.channel.call(api.ABORT_MULTIPART, abort)
            raise

    async def _upload_parts(
        self, address: str, data: bytes, upload: objects.CreateMultipartUploadResponse
    ) -> list[objects.CompletedUploadPart]:
        size = part_size(len(data), upload)
        starts = range(0, max(len(data), 1), size)
        urls = [upload.first_part_write_redirect] if upload.first_part_write_redirect else []
        parts = []
        for number, start in enumerate(starts):
            if not urls:
                more = objects.UploadPartRequest(
                    upload.upload_id, address, number, len(starts) - number
                )
                urls = (await self.channel.call(api.UPLOAD_PART, more)).part_write_redirects
            if not urls:
                raise ServiceError(Code.INTERNAL, f"storage gave no URL for part {number}")
            headers = await redirects.upload(self._http, urls.pop(0), data[start : start + size])
            parts.append(objects.CompletedUploadPart(number, headers))
        return parts


def part_size(total: int, upload: objects.CreateMultipartUploadResponse) -> int:
    fewest_bytes = math.ceil(total / (upload.maximum_parts_number or math.inf))
    size = max(_PART_BYTES, fewest_bytes, upload.minimum_size_per_part or 0)
    return min(size, upload.maximum_size_per_part or size)
