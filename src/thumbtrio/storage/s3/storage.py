"""Storage over S3's five object calls. An object's identity is its ETag."""

from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import asynccontextmanager
from email.utils import mktime_tz, parsedate_tz
from functools import lru_cache
from urllib.parse import unquote_plus
from xml.etree import ElementTree

import trio

from thumbtrio.core.addresses import Resource
from thumbtrio.core.errors import Code, ServiceError
from thumbtrio.runtime.bridge import Bridge
from thumbtrio.storage import PLAIN, Page, Storage, WriteOptions, no_ranges, range_header
from thumbtrio.storage.s3 import keys
from thumbtrio.storage.s3.client import Client, Reply, Request, create_http_session

_LAST_CHARACTER = "\U0010ffff"


class S3Storage(Storage):
    def __init__(self, client: Client) -> None:
        self._call = client.call

    async def stat(self, address: str) -> Resource | None:
        if address.endswith("/"):
            return None
        reply = await self._call(Request("HEAD", address))
        if reply.status == 404:
            return None
        modified = parsedate_tz(reply.headers.get("Last-Modified"))
        return Resource(address, reply.etag, reply.length, mktime_tz(modified) if modified else 0)

    async def read(self, version: Resource, max_bytes: int) -> bytes:
        return (await self._get(version, {}, max_bytes)).body

    async def read_range(self, version: Resource, start: int, length: int) -> bytes:
        try:
            return (await self._get(version, range_header(start, length), length)).body
        except ServiceError as error:
            if error.code is Code.OUT_OF_RANGE:  # The store began to send the whole object.
                raise no_ranges() from None
            raise

    async def _get(self, version: Resource, headers: dict[str, str], max_bytes: int) -> Reply:
        headers = headers | {"If-Match": f'"{version.identity}"'}
        reply = await self._call(
            Request("GET", version.address, headers=headers, max_bytes=max_bytes)
        )
        if reply.etag != version.identity:  # Not every store heeds the condition.
            raise ServiceError(Code.NOT_FOUND, f"{version.address} has been replaced")
        return reply

    async def write(
        self, address: str, data: bytes, content_type: str, options: WriteOptions = PLAIN
    ) -> Resource:
        headers = {"Content-Type": content_type}
        if options.cache_control:
            headers["Cache-Control"] = options.cache_control
        reply = await self._call(Request("PUT", _of_object(address), headers=headers, body=data))
        return Resource(address, reply.etag, len(data))

    async def amend(self, version: Resource, content_type: str, options: WriteOptions) -> Resource:
        """An object's headers can be changed only by writing it again."""
        reply = await self._call(Request("HEAD", version.address))
        if reply.headers.get("Cache-Control") == options.cache_control:
            return version
        data = await self.read(version, reply.length)
        return await self.write(version.address, data, content_type, options)

    async def delete(self, address: str) -> None:
        try:
            await self._call(Request("DELETE", _of_object(address)))
        except ServiceError as error:
            if error.code is not Code.NOT_FOUND:
                raise

    async def list(
        self, prefix: str, enters: Callable[[str], bool] | None = None
    ) -> AsyncGenerator[Page, None]:
        bucket, key_prefix = keys.split(prefix)
        query = {"list-type": "2", "encoding-type": "url", "prefix": key_prefix}
        position: dict[str, str] = {}
        enters = enters and lru_cache(256)(enters)  # Keys come sorted, so folders repeat.

        def refused_folder(key: str) -> str:
            end = len(key_prefix)
            while enters and (end := key.find("/", end) + 1) and keys.has_address(key[:end]):
                if not enters(keys.address_of(bucket, key[:end])):
                    return key[:end]
            return ""

        while True:
            reply = await self._call(Request("GET", f"s3://{bucket}/", query | position))
            etags, token = _parse_listing(prefix, reply.body)
            yield _page(bucket, etags, refused_folder)
            if not token:
                return
            position = {"continuation-token": token}
            # Thumbnails and records below the source outnumber the sources: jump over them.
            if folder := refused_folder(last := next(reversed(etags), "")):
                position = {"start-after": max(folder + _LAST_CHARACTER, last)}


def _of_object(address: str) -> str:
    """A PUT or DELETE with no key would act on the bucket."""
    _, key = keys.split(address)
    if not key or key.endswith("/"):
        raise ServiceError(Code.INVALID_ARGUMENT, f"{address} is not the address of an object")
    return address


def _parse_listing(prefix: str, body: bytes) -> tuple[dict[str, str], str]:
    """ETags by key, and the token of the next page. Never takes a fault for the listing's end."""
    try:
        listing = ElementTree.fromstring(body)
    except ElementTree.ParseError:
        listing = ElementTree.Element("nothing")
    namespace = listing.tag.removesuffix("ListBucketResult")
    complete = listing.findtext(f"{namespace}IsTruncated") == "false"
    token = "" if complete else listing.findtext(f"{namespace}NextContinuationToken", "")
    if not (complete or token):
        raise ServiceError(Code.UNAVAILABLE, f"{prefix}: the store's reply is not a whole listing")
    decode = unquote_plus if listing.findtext(f"{namespace}EncodingType") == "url" else str
    key, etag = f"{namespace}Key", f"{namespace}ETag"
    entries = listing.findall(f"{namespace}Contents")
    return {decode(e.findtext(key, "")): e.findtext(etag, "").strip('"') for e in entries}, token


def _page(bucket: str, etags: dict[str, str], refused_folder: Callable[[str], str]) -> Page:
    objects, unreadable = [], {}
    for key, etag in etags.items():
        # A key that ends in a slash is what a console makes when asked for a folder.
        if key.endswith("/") or refused_folder(key):
            continue
        if keys.has_address(key):
            objects.append(Resource(keys.address_of(bucket, key), etag))
        else:
            unreadable[keys.address_of(bucket, key)] = keys.NO_ADDRESS
    return Page(objects, unreadable)


@asynccontextmanager
async def open_s3(bridge: Bridge) -> AsyncIterator[S3Storage]:
    """Every bucket that the standard AWS credentials, profile and endpoint settings reach."""
    http = await bridge.run(create_http_session)
    try:
        yield S3Storage(Client(bridge, http))
    finally:
        with trio.CancelScope(shield=True):
            await bridge.run(http.close)
