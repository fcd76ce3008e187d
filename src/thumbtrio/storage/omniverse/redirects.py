"""Transfers that storage hands over to a signed URL.

The URL is a credential, so no error or log shows it. It gets only the headers that storage names,
or a range, and never our token.
"""

import logging
import ssl
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import Any

import httpx

from thumbtrio.core.errors import Code, ServiceError
from thumbtrio.rpc.storage_api import objects
from thumbtrio.runtime.http import describe, http_client
from thumbtrio.storage import no_ranges, range_header

_GONE = {404, 410, 412}


def transfer_client(tls: ssl.SSLContext) -> httpx.AsyncClient:
    logging.getLogger("httpx").setLevel(logging.WARNING)  # The signature may be in the path.
    return http_client(tls, headers={"accept-encoding": "identity"})


async def download(http: httpx.AsyncClient, redirect: Any, keep: Callable[[bytes], None]) -> None:
    async with _get(http, redirect, {}) as response:
        async for chunk in response.aiter_raw():
            keep(chunk)


async def download_range(http: httpx.AsyncClient, redirect: Any, start: int, length: int) -> bytes:
    data = bytearray()
    async with _get(http, redirect, range_header(start, length)) as response:
        if response.status_code != httpx.codes.PARTIAL_CONTENT:
            raise no_ranges()
        async for chunk in response.aiter_raw():
            data += chunk
            if len(data) > length:
                raise _failed("download", "it is longer than the range asked for")
    return bytes(data)


@asynccontextmanager
async def _get(
    http: httpx.AsyncClient, redirect: Any, more: dict[str, str]
) -> AsyncIterator[httpx.Response]:
    with _hiding_the_url("download"):
        url, headers = redirect.redirect_target_url, [*_headers(redirect), *more.items()]
        async with http.stream("GET", url, headers=headers) as response:
            if response.status_code in _GONE:
                raise ServiceError(Code.NOT_FOUND, "that version is gone")
            _check(response, "download")
            yield response


async def upload(
    http: httpx.AsyncClient, redirect: objects.WriteRedirectProperties, data: bytes
) -> list[objects.Header]:
    """Returns the response headers that storage wants back, repeats and order intact."""
    method = "POST" if redirect.method is objects.UploadMethod.POST else "PUT"
    with _hiding_the_url("upload"):
        url, headers = redirect.redirect_target_url, _headers(redirect)
        response = await http.request(method, url, headers=headers, content=data)
    _check(response, "upload")
    wanted = {name.lower(): name for name in redirect.completion_header_names}
    received = response.headers.multi_items()
    return [objects.Header(wanted[name], value) for name, value in received if name in wanted]


def _headers(redirect: Any) -> list[tuple[str, str]]:
    return [(header.name, header.value) for header in redirect.additional_headers]


def _check(response: httpx.Response, transfer: str) -> None:
    # Even a 403 is retryable: signatures expire, and the next attempt gets a new one.
    if not response.is_success:
        raise _failed(transfer, f"HTTP status {response.status_code}")


@contextmanager
def _hiding_the_url(transfer: str) -> Iterator[None]:
    try:
        yield
    except (httpx.HTTPError, httpx.InvalidURL, UnicodeError) as error:
        raise _failed(transfer, describe(error)) from None


def _failed(transfer: str, reason: str) -> ServiceError:
    return ServiceError(Code.UNAVAILABLE, f"the redirected {transfer} failed: {reason}")
