"""Filters in the form that NVIDIA's service can update without losing one.

It compares whole groups, binds those that were added, and then unbinds those that were removed.
A filter that is in one of each ends up unbound.
"""

from collections.abc import Iterable

from thumbtrio.core.filters import FilterGroup, bindings
from thumbtrio.rpc import notification_api as api

WireGroups = list[api.consumer.FilterGroup]


def write_update(
    current: Iterable[FilterGroup], new: Iterable[FilterGroup]
) -> tuple[WireGroups, WireGroups]:
    """Each filter in a group of its own, and spelled alike in both lists."""
    wanted = {bindings([group]): group for group in _singly(new)}
    present = [wanted.get(bindings([group]), group) for group in _singly(current)]
    return api.write_filter_groups(present), api.write_filter_groups(wanted.values())


def _singly(groups: Iterable[FilterGroup]) -> Iterable[FilterGroup]:
    for group in groups:
        yield from [FilterGroup(group.event_type, [one]) for one in group.filters] or [group]
