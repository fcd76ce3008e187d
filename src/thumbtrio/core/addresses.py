"""The forms of an address: raw (as given), URL (WHATWG) and canonical (for keys and records)."""

import functools
import re
from urllib.parse import quote, unquote

import ada_url
import attrs

from thumbtrio.core.access import NO_ORIGIN, Origin

_AFTER_AUTHORITY = re.compile(r"(?<=//)[^/?#]*")
_STRICT_ESCAPES = str.maketrans({character: quote(character) for character in "[]^|\\"})
_NEEDS_ESCAPE = re.compile(r"[^A-Za-z0-9_.~/-]").search

# Each step of the pipeline converts the same few addresses of a source.
_cached = functools.lru_cache(maxsize=4096)


@attrs.frozen
class Resource:
    """One version of a stored object. The identity is opaque, and blank for a folder."""

    address: str
    identity: str = ""
    size: int = attrs.field(default=0, eq=False)  # From `stat`, where known.
    modified: float = attrs.field(default=0, eq=False)  # The same; seconds since the epoch.
    origin: Origin = attrs.field(default=NO_ORIGIN, eq=False)


@_cached
def url_form(address: str) -> str:
    """Raises ValueError unless the address is an absolute URL."""
    return ada_url.normalize_url(address.strip())


@_cached
def canonical(address: str) -> str:
    """One spelling for all spellings of an address. Anything but a URL is only trimmed."""
    try:
        url = url_form(address)
    except ValueError:
        return address.strip()
    authority = _AFTER_AUTHORITY.search(url)
    start = authority.end() if authority else 0
    return url[:start] + url[start:].translate(_STRICT_ESCAPES)


def is_below(address: str, prefix: str) -> bool:
    """Whether an address stays inside a folder, even where storage decodes it before resolving."""
    path = unescape_path(without_query(canonical(address)))
    folder = unescape_path(canonical(prefix)).rstrip("/") + "/"
    return path.startswith(folder) and ".." not in re.split(r"[/\\]", path)


def without_query(address: str) -> str:
    return address.partition("#")[0].partition("?")[0]


def escape_path(path: str) -> str:
    """A file path or object key as it stands in an address. Any bytes survive the round trip."""
    return quote(path, errors="surrogateescape") if _NEEDS_ESCAPE(path) else path


@_cached
def unescape_path(escaped: str) -> str:
    return unquote(escaped, errors="surrogateescape")
