"""The rules for Accept, If-None-Match and Cache-Control. No I/O."""

import re
from collections.abc import Sequence

from thumbtrio.core.specification import Format
from thumbtrio.core.variant import Variant

_SMALLEST_FIRST = Format.AVIF, Format.WEBP, Format.JPEG, Format.PNG, Format.GIF
_NEED_NAMING = Format.AVIF, Format.WEBP
_WEIGHT = re.compile(r";\s*q\s*=\s*([01](?:\.\d*)?)")
_FOR_SHARED_CACHES = re.compile(r"(?:public|private|s-maxage)\b", re.IGNORECASE).match


def best_variant(formats: Sequence[Variant], accept: str) -> Variant:
    """The client's preference, and then the smallest. With none acceptable, the commonest.

    Browsers that cannot show AVIF or WebP send wildcards too, so those two must be named to win.
    """
    if len(formats) == 1:
        return formats[0]
    weights = {}
    for item in (accept.lower() or "*/*").split(","):
        weight = _WEIGHT.search(item)
        weights[item.partition(";")[0].strip()] = float(weight[1]) if weight else 1.0

    def rank(variant: Variant) -> tuple[float, bool, int]:
        format = variant.specification.format
        named = weights.get(format.content_type)
        weight = weights.get("image/*", weights.get("*/*", 0)) if named is None else named
        is_safe, place = bool(named) or format not in _NEED_NAMING, _SMALLEST_FIRST.index(format)
        return weight, is_safe, -place if is_safe else place

    return max(formats, key=rank)


def is_unchanged(if_none_match: str, etag: str) -> bool:
    tags = {tag.strip().removeprefix("W/") for tag in if_none_match.split(",")}
    return etag in tags or "*" in tags


def cache_control(version: str, asked: str | None, configured: str | None, shared: bool) -> str:
    """`asked` is the request's `v`. Unless `shared`, no proxy may keep the reply."""
    audience = "public" if shared else "private"
    if asked == version:
        return f"{audience}, max-age=31536000, immutable"
    if asked is not None or not configured:
        return f"{audience}, no-cache"
    if shared:
        return configured
    directives = (directive.strip() for directive in configured.split(","))
    return ", ".join([audience, *(d for d in directives if d and not _FOR_SHARED_CACHES(d))])
