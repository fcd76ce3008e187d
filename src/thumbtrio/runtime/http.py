"""HTTP clients whose errors and log lines show no URL's credentials."""

import logging
import ssl
from typing import Any

import httpx

from thumbtrio.core.errors import UsageError
from thumbtrio.core.redaction import without_credentials


def _redact_urls(record: logging.LogRecord) -> bool:
    if isinstance(record.args, tuple):
        record.args = tuple(
            without_credentials(str(arg)) if isinstance(arg, httpx.URL) else arg
            for arg in record.args
        )
    return True


def http_client(tls: ssl.SSLContext, **options: Any) -> httpx.AsyncClient:
    """It has no timeout: callers use a cancel scope. Raises UsageError for a bad proxy."""
    logging.getLogger("httpx").addFilter(_redact_urls)  # It logs every URL at INFO.
    try:
        return httpx.AsyncClient(verify=tls, timeout=None, **options)
    except (httpx.InvalidURL, ValueError):
        raise UsageError(
            "HTTP_PROXY, HTTPS_PROXY, ALL_PROXY or NO_PROXY is not valid: expected an http:// or "
            "https:// URL, with any / ? # or @ in its password percent-encoded"
        ) from None


def describe(error: Exception) -> str:
    """Why a request failed. httpx's own texts quote the URL, or parts of it."""
    if isinstance(error, httpx.HTTPStatusError):
        return f"HTTP status {error.response.status_code}"
    if isinstance(error, httpx.ConnectError):  # From the socket or TLS, which see only the host.
        return f"cannot connect: {error}"
    return type(error).__name__
