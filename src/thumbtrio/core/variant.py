"""A variant is one of the thumbnails that every source gets: a specification, under a name."""

import functools
import re
from collections.abc import Mapping
from typing import Any, Self

import attrs

from thumbtrio.core.specification import Specification

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_@+.-]{0,63}")


def variant_name(text: object) -> str:
    """The name becomes a folder, and a part of URLs."""
    if not isinstance(text, str) or not _NAME.fullmatch(text):
        raise ValueError(
            f"{text!r} cannot name a variant: use up to 64 letters, digits and _ @ + . -, "
            "starting with a letter or a digit"
        )
    return text


@attrs.frozen(cache_hash=True)
class Variant:
    """In one format. `mode` and `cache_control` say how it is stored, and not how it looks."""

    specification: Specification
    name: str = attrs.field(converter=variant_name)
    mode: int | None = attrs.field(
        default=None, validator=attrs.validators.optional(attrs.validators.in_(range(0o1000)))
    )
    cache_control: str | None = attrs.field(
        default=None, validator=attrs.validators.optional(attrs.validators.matches_re(r"[ -~]+"))
    )

    @name.default
    def _name_by_size(self) -> str:
        return f"{self.specification.width}x{self.specification.height}"

    @functools.cached_property
    def slot(self) -> str:
        """Two variants with one slot have the same destinations."""
        return f"{self.name}.{self.specification.format.value}"

    @functools.cached_property
    def recipe(self) -> str:
        """Everything about the variant, as one line."""
        fields = *self.specification.to_message().values(), self.mode, self.cache_control
        return " ".join(map(str, (self.name, *fields)))

    def to_message(self) -> dict[str, Any]:
        """`variant` is left out where the specification says it all, as on Omniverse."""
        message: dict[str, Any] = {"specification": self.specification.to_message()}
        if self != _variant(self.specification):
            stored = {"name": self.name, "mode": self.mode, "cache_control": self.cache_control}
            message["variant"] = stored
        return message

    @classmethod
    def from_message(cls, message: Mapping[str, Any]) -> "Variant":
        """Raises ValueError."""
        specification = Specification.from_message(message.get("specification"))
        try:
            return _variant(specification, **message.get("variant", {}))
        except TypeError:
            raise ValueError("variant must have a name, a mode and a cache_control") from None

    def looks_like(self, other: Self | None) -> bool:
        return other is not None and other.specification == self.specification


# Every job and record carries one of the same few variants.
_variant = functools.lru_cache(maxsize=256)(Variant)
