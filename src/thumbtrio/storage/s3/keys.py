"""Object keys and their addresses. A key is any text, so not every key has an address."""

import re

from thumbtrio.core.addresses import escape_path, unescape_path
from thumbtrio.core.errors import Code, ServiceError

MAX_KEY_BYTES = 1024
NO_ADDRESS = "the key has . or .. between slashes, so its URL would name another object"

_ADDRESS = re.compile(r"s3://([A-Za-z0-9._-]+)(?:/([^?#]*))?")
_DOT_SEGMENT = re.compile(r"(?:^|/)\.\.?(?:/|\Z)")


def address_of(bucket: str, key: str) -> str:
    return f"s3://{bucket}/{escape_path(key)}"


def has_address(key: str) -> bool:
    """URL parsers, proxies and some stores all turn `a/../b` into `b`."""
    return not _DOT_SEGMENT.search(key)


def split(address: str) -> tuple[str, str]:
    """The bucket and the key. Raises INVALID_ARGUMENT if no object can have this address."""
    match = _ADDRESS.fullmatch(address)
    if not match:
        raise ServiceError(Code.INVALID_ARGUMENT, "expected an address such as s3://bucket/key")
    key = unescape_path(match[2] or "")
    try:
        length = len(key.encode())
    except UnicodeEncodeError:
        raise ServiceError(Code.INVALID_ARGUMENT, f"{address}: the key is not UTF-8") from None
    if length > MAX_KEY_BYTES:
        raise ServiceError(Code.INVALID_ARGUMENT, f"{address}: the key is over 1,024 bytes")
    if not has_address(key):
        raise ServiceError(Code.INVALID_ARGUMENT, f"{address}: {NO_ADDRESS}")
    return match[1], key
