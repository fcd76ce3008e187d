"""Signed requests to S3.

A source costs ten calls, and through botocore's client those would take most of the CPU
that its thumbnails do. So botocore finds the route and signs, and aiohttp carries the request.
"""

import math
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote, urlencode
from xml.etree import ElementTree

import aiohttp
import attrs
import trio
from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from yarl import URL

from thumbtrio.core.errors import Code, ServiceError
from thumbtrio.runtime.bridge import Bridge
from thumbtrio.runtime.retry import Backoff, retry
from thumbtrio.storage import too_large
from thumbtrio.storage.s3 import aws, keys

# Stores fail now and then by design. The caller handles a longer outage.
_ATTEMPTS, _BACKOFF = 3, Backoff(0.4, 0.8)
_CREDENTIALS_SECONDS = 30  # botocore renews them ten minutes or more before they expire.
_MAX_REPLY_BYTES = 64 * 2**20


@attrs.frozen
class Request:
    method: str
    address: str
    query: Mapping[str, str] = attrs.field(factory=dict)
    headers: Mapping[str, str] = attrs.field(factory=dict)
    body: bytes | None = None
    max_bytes: int = _MAX_REPLY_BYTES


@attrs.frozen
class Reply:
    status: int
    etag: str
    length: int
    body: bytes
    headers: Mapping[str, str]


class _Bucket:
    """A route and its credentials, kept fresh. After a rejection both are looked up anew."""

    def __init__(self, name: str) -> None:
        self.rejected = True
        self._name = name
        self._lock = trio.Lock()
        self._fresh_until = -math.inf
        self._access: tuple[aws.Route, Any] | ServiceError

    async def access(self) -> tuple[aws.Route, Any]:
        if trio.current_time() >= self._fresh_until:
            async with self._lock:
                if trio.current_time() >= self._fresh_until:
                    await self._renew()
        if isinstance(self._access, ServiceError):
            raise ServiceError(self._access.code, self._access.message)
        return self._access

    async def _renew(self) -> None:
        try:
            self._access = await aws.in_thread(f"s3://{self._name}", self._look_up)
        except ServiceError as error:
            # Cache the error briefly, or each waiting call would time out in turn.
            self._access, self.rejected, seconds = error, True, 1
        else:
            self.rejected, seconds = False, _CREDENTIALS_SECONDS
        self._fresh_until = trio.current_time() + seconds

    def _look_up(self) -> tuple[aws.Route, Any]:
        if self.rejected or isinstance(self._access, ServiceError):
            route = aws.find_route(self._name)
        else:
            route = self._access[0]
        return route, S3SigV4Auth(route.credentials.get_frozen_credentials(), "s3", route.region)


class Client:
    def __init__(self, bridge: Bridge, http: aiohttp.ClientSession) -> None:
        self._bridge = bridge
        self._http = http
        self._buckets: dict[str, _Bucket] = {}

    async def call(self, request: Request) -> Reply:
        """A successful reply, or the 404 of a HEAD. Anything else is a ServiceError."""
        return await retry(
            lambda: self._attempt(request),
            _BACKOFF,
            attempts=_ATTEMPTS,
            on=lambda error: error.code is Code.UNAVAILABLE,
        )

    async def _attempt(self, request: Request) -> Reply:
        name, key = keys.split(request.address)
        bucket = self._buckets.get(name) or self._buckets.setdefault(name, _Bucket(name))
        route, signer = await bucket.access()
        url = f"{route.url}/{quote(key)}"
        if request.query:
            url += "?" + urlencode(request.query, quote_via=quote)
        signed = AWSRequest(
            request.method, url, {"Host": route.host, **request.headers}, request.body
        )
        signer.add_auth(signed)
        reply = await self._bridge.run(self._send, request, route, url, signed.headers.items())
        if reply.status < 300 or (request.method, reply.status) == ("HEAD", 404):
            return reply
        if request.method == "HEAD" and reply.status < 500:
            # A HEAD has no body to tell expired credentials from a forbidden object.
            await self._attempt(Request("GET", request.address, headers={"Range": "bytes=0-0"}))
        error = _explain(request.address, reply)
        if error.code is Code.UNAUTHENTICATED or reply.status < 400:
            bucket.rejected = True
        raise error

    async def _send(
        self, request: Request, route: aws.Route, url: str, headers: list[tuple[str, str]]
    ) -> Reply:
        try:
            async with self._http.request(
                request.method,
                URL(url, encoded=True),
                headers=headers,
                data=request.body,
                allow_redirects=False,
                proxy=route.proxy,
                ssl=route.tls,
            ) as response:
                limit = request.max_bytes if response.status < 300 else _MAX_REPLY_BYTES
                body = b"" if request.method == "HEAD" else await _read(response, limit)
                etag = response.headers.get("ETag", "").strip('"')
                return Reply(
                    response.status, etag, response.content_length or 0, body, response.headers
                )
        except TimeoutError:
            raise ServiceError(Code.DEADLINE_EXCEEDED, f"{request.address}: timed out") from None
        except aiohttp.ClientError as error:
            # Other errors spell out the request, with the proxy's password.
            cause = error if isinstance(error, OSError) else type(error).__name__
            raise ServiceError(Code.UNAVAILABLE, f"{request.address}: {cause}") from None


async def _read(response: aiohttp.ClientResponse, limit: int) -> bytes:
    if (response.content_length or 0) > limit:
        raise too_large(limit)
    chunks, size = [], 0
    while chunk := await response.content.readany():
        chunks.append(chunk)
        if (size := size + len(chunk)) > limit:
            raise too_large(limit)
    return b"".join(chunks)


def _explain(address: str, reply: Reply) -> ServiceError:
    try:
        error = ElementTree.fromstring(reply.body)
    except ElementTree.ParseError:
        error = ElementTree.Element("Error")
    name = error.findtext("{*}Code") or f"HTTP {reply.status}"
    return aws.refusal(address, name, error.findtext("{*}Message", ""))


async def create_http_session() -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        # Callers bound their own concurrency. AWS drops a connection after 20 idle seconds.
        connector=aiohttp.TCPConnector(limit=256, keepalive_timeout=12),
        timeout=aiohttp.ClientTimeout(total=600, sock_connect=10, sock_read=30),
        cookie_jar=aiohttp.DummyCookieJar(),
        headers={"Accept-Encoding": "identity"},
        auto_decompress=False,
        read_bufsize=2**20,
    )
