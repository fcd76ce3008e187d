"""Which events a queue receives. Resource ids match by whole path segments."""

import enum
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple, Self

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


def type_key(event_type: str) -> str:
    """An event type as filters compare it."""
    return event_type.lower().strip(".")


class Binding(NamedTuple):
    """A filter in its plainest form: what may follow a prefix is nothing, one segment or any."""

    event_type: str
    prefix: tuple[str, ...]
    rest: Literal["none", "one", "any"]


def bindings(groups: Iterable[FilterGroup]) -> frozenset[Binding]:
    return frozenset(binding for group in groups for binding in _bindings(group))


def _bindings(group: FilterGroup) -> Iterator[Binding]:
    event_type = type_key(group.event_type)
    if not group.filters:
        yield Binding(event_type, (), "none")
    for wanted in group.filters:
        prefix = segments(wanted.resource_id)
        match wanted.filter_type:
            case FilterType.STARTS_WITH_GREEDY:
                yield Binding(event_type, prefix, "any")
            case FilterType.STARTS_WITH_LAZY:
                yield Binding(event_type, prefix, "one")
                if not wanted.resource_id:
                    yield Binding(event_type, (), "none")
            case _:
                yield Binding(event_type, prefix, "none")


def fitting(event_type: str, resource_id: str, longest_prefix: int | None = None) -> list[Binding]:
    """Every binding that takes such an event."""
    event_type, path = type_key(event_type), segments(resource_id)
    depths = range(len(path[:longest_prefix]) + 1)
    found = [Binding(event_type, path[:depth], "any") for depth in depths]
    found.append(Binding(event_type, path, "none"))
    if path:
        found.append(Binding(event_type, path[:-1], "one"))
    return found


class Router:
    """Finds the queues for an event in a few look-ups, however many queues there are."""

    def __init__(self) -> None:
        self._queues: dict[Binding, set[int]] = {}
        self._types: Counter[str] = Counter()
        self._longest_prefix = 0

    def bind(self, queue: int, added: Iterable[Binding]) -> None:
        for binding in added:
            if binding not in self._queues:
                self._queues[binding] = set()
                self._types[binding.event_type] += 1
                self._longest_prefix = max(self._longest_prefix, len(binding.prefix))
            self._queues[binding].add(queue)

    def unbind(self, queue: int, removed: Iterable[Binding]) -> None:
        for binding in removed:
            self._queues[binding].remove(queue)
            if not self._queues[binding]:
                del self._queues[binding]
                self._types[binding.event_type] -= 1
                if not self._types[binding.event_type]:
                    del self._types[binding.event_type]

    def knows(self, event_type: str) -> bool:
        """Whether any queue takes events of this type. Safe to ask from another thread."""
        return type_key(event_type) in self._types

    def route(self, event_type: str, resource_id: str) -> set[int]:
        candidates = fitting(event_type, resource_id, self._longest_prefix)
        return {queue for binding in candidates for queue in self._queues.get(binding, ())}
