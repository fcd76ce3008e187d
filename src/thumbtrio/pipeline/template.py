"""The path template: where a source's thumbnail goes, and whether an address is such a place."""

import functools
import hashlib
import itertools
import math
import re
from typing import Self

import attrs

from thumbtrio.core.addresses import (
    Resource,
    canonical,
    escape_path,
    unescape_path,
    url_form,
    without_query,
)
from thumbtrio.core.specification import Format, Specification
from thumbtrio.core.variant import Variant

_VARIABLE = re.compile(r"\{([^{}]*)\}")
_HAS_HOST = re.compile(r"[a-z][a-z0-9+.-]*://[^/?#]")
_MD5, _DIGITS = re.compile(r"[0-9a-fA-F]{32}"), re.compile(r"[0-9]+")

# What the guard consumes for each variable. The others reach to the next literal's last occurrence.
_SHAPES = {
    "resource_address_md5": _MD5,
    "resource_identity_md5": _MD5,
    "width": _DIGITS,
    "height": _DIGITS,
    "quality": _DIGITS,
    "output_encoding": re.compile("jpeg|webp|heic|heif|avif|tiff|jpg|png|gif|bmp|tif"),
}
_PATH, _FILENAME, _RELATIVE = "resource_path", "resource_filename", "resource_relative_path"
_VARIANT = "variant"
_MAX_NAME_BYTES, _MAX_KEY_BYTES = 255, 1024


@attrs.frozen(cache_hash=True)
class PathTemplate:
    """Literals and variable names in turn. `root` is what `{resource_relative_path}` is below."""

    parts: tuple[str, ...]
    root: str | None = None

    @classmethod
    def parse(cls, text: str, root: str | None = None) -> Self:
        """Raises ValueError unless sources get distinct destinations that the guard recognises."""
        template = cls(tuple(_VARIABLE.split(text.strip())), root)
        variables = set(template.parts[1::2])
        if any(brace in literal for literal in template.parts[::2] for brace in "{}"):
            raise ValueError("the template has a stray or nested brace")
        if unknown := variables - {
            *_SHAPES,
            _PATH,
            _FILENAME,
            *([_RELATIVE, _VARIANT] if root else []),
        }:
            raise ValueError(f"the template has an unknown variable: {{{min(unknown)}}}")
        if not variables & {"resource_address_md5", _RELATIVE} and {_PATH, _FILENAME} - variables:
            raise ValueError(
                "the template needs {resource_address_md5}, or both {resource_path} and "
                "{resource_filename}, so that two sources never share a thumbnail"
            )
        address = f"{root or 'https://storage.example/'}path/source.png"
        source = Resource(address, f"{address}?version=1")
        if not template.matches(
            template.render(source, Variant(Specification(256, 256, Format.PNG)))
        ):
            raise ValueError(
                "the template's own output would be taken for a new source: "
                "put literal text between its variables"
            )
        return template

    @classmethod
    def mirroring(cls, root: str, out: str) -> Self:
        """`<root>/trips/a.jpg` goes to `<out>/256x256/trips/a.jpg.webp`."""
        return cls.parse(out + "{variant}/{resource_relative_path}.{output_encoding}", root)

    def render(self, source: Resource, variant: Variant) -> str:
        """Raises ValueError if this source can have no destination."""
        return _rendered(self, source, variant)

    def _render(self, source: Resource, variant: Variant) -> str:
        url = without_query(_url_with_host(source.address, "the source"))
        pieces = list(self.parts)
        pieces[1::2] = [self._value(name, url, source, variant) for name in pieces[1::2]]
        destination = _url_with_host("".join(pieces), "the destination")
        if self.root:
            destination = _shortened(destination)
        if canonical(destination) == canonical(source.address):
            raise ValueError("the destination is the source itself")
        return destination

    def _value(self, name: str, url: str, source: Resource, variant: Variant) -> str:
        match name:
            case "resource_address_md5":
                return address_md5(source.address)
            case "resource_identity_md5":
                return address_md5(source.identity)
            case "output_encoding":
                return variant.specification.format.value
            case "variant":
                return variant.name
            case "width" | "height" | "quality":
                return str(getattr(variant.specification, name))
        path, _, filename = url.rpartition("/")
        if not filename or path.endswith(":/"):
            raise ValueError("the source has no file name")
        if name != _RELATIVE:
            return path if name == _PATH else filename
        if not self.root or not url.startswith(self.root):
            raise ValueError(f"the source is not below {self.root}")
        return url.removeprefix(self.root)

    def source_of(self, destination: str) -> str | None:
        """Undoes a `mirroring` template, except for a name that it had to shorten."""
        if not self.root or not destination.startswith(self.parts[0]):
            return None
        relative = destination.removeprefix(self.parts[0]).partition("/")[2].rpartition(".")[0]
        return self.root + relative if relative and not relative.endswith("/") else None

    def matches(self, address: str) -> bool:
        """The recursion guard: whether an address has the shape of a destination."""
        try:
            rest = without_query(url_form(address))
        except ValueError:
            return False
        literals, variables = self.parts[::2], self.parts[1::2]
        for (before, after), name in zip(itertools.pairwise(literals), variables, strict=True):
            if not rest.startswith(before):
                return False
            rest = rest.removeprefix(before)
            if (length := _consumed(name, rest, after)) is None:
                return False
            rest = rest[length:]
        return rest == literals[-1]


# In one process, the worker checks each destination that the orchestrator has just made.
_rendered = functools.lru_cache(maxsize=4096)(PathTemplate._render)


def address_md5(text: str) -> str:
    return hashlib.md5(text.strip().encode(), usedforsecurity=False).hexdigest()


def _consumed(name: str, rest: str, next_literal: str) -> int | None:
    if name in _SHAPES:
        match = _SHAPES[name].match(rest)
        return match.end() if match else None
    if name == _VARIANT:
        return len(rest.partition("/")[0]) or None
    if not next_literal:
        return len(rest) if name != _PATH and rest and "/" not in rest else None
    length = rest.rfind(next_literal)
    return length if length >= (0 if name == _PATH else 1) else None


def _url_with_host(address: str, what: str) -> str:
    try:
        url = url_form(address)
    except ValueError:
        url = ""
    if not _HAS_HOST.match(url):
        raise ValueError(f"{what} is not a URL with a host")
    return url


def _shortened(destination: str) -> str:
    """Keep a file's name, and a bucket's whole key, within their limits and still unique."""
    if len(destination) <= _MAX_NAME_BYTES:
        return destination
    scheme, _, host, escaped = destination.split("/", 3)
    path = unescape_path(escaped).encode(errors="surrogateescape")
    folder, _, name = path.rpartition(b"/")
    max_path = _MAX_KEY_BYTES if scheme == "s3:" else math.inf
    if len(name) <= _MAX_NAME_BYTES and len(path) <= max_path:
        return destination
    start, suffix = name[:200].decode(errors="ignore"), escaped.rpartition(".")[2]
    while len(folder) + 1 + _MAX_NAME_BYTES > max_path:
        folder = folder.rpartition(b"/")[0]
    kept = escape_path(f"{folder.decode(errors='surrogateescape')}/{start}")
    return f"{scheme}//{host}/{kept}~{hashlib.sha256(path).hexdigest()[:32]}.{suffix}"
