"""Which events a queue receives. Resource ids match by whole path segments."""

import enum
import re
from collections.abc import Iterable
from typing import Self

import attrs

# A slash divides segments unless it leads the id or has another slash beside it.
_DIVIDER = re.compile(r"(?<=[^/])/(?=[^/])")


class FilterType(enum.Enum):
    UNSPECIFIED = 0
    EQ = 1
    STARTS_WITH_LAZY = 2
    STARTS_WITH_GREEDY = 3


@attrs.frozen
class ResourceFilter:
    filter_type: FilterType
    resource_id: str


def _as_tuple(filters: Iterable[ResourceFilter]) -> tuple[ResourceFilter, ...]:
    return tuple(filters)


@attrs.frozen
class FilterGroup:
    """Events of one type that match any filter. No filters: only events with no resource id."""

    event_type: str
    filters: tuple[ResourceFilter, ...] = attrs.field(default=(), converter=_as_tuple)

    @classmethod
    def below(cls, event_type: str, *prefixes: str) -> Self:
        """Events of this type at any depth below the prefixes; with none, all of the type."""
        greedy = FilterType.STARTS_WITH_GREEDY
        return cls(event_type, [ResourceFilter(greedy, prefix) for prefix in prefixes or ["/"]])


def segments(resource_id: str) -> tuple[str, ...]:
    trimmed = resource_id.rstrip("/")
    return tuple(_DIVIDER.split(trimmed)) if trimmed else ()
