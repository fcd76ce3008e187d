from hypothesis import given, settings
from hypothesis import strategies as st

from thumbtrio.core.filters import (
    FilterGroup,
    FilterType,
    ResourceFilter,
    Router,
    bindings,
    segments,
)

resources = st.text("ab/", max_size=7)
types = st.sampled_from(["a", "A.", "a.b"])
filters = st.builds(ResourceFilter, st.sampled_from(FilterType), resources)
groups = st.lists(st.builds(FilterGroup, types, st.lists(filters, max_size=2)), max_size=2)


def fits(wanted, path):
    prefix = segments(wanted.resource_id)
    if wanted.filter_type is FilterType.STARTS_WITH_GREEDY:
        return path[: len(prefix)] == prefix
    if wanted.filter_type is FilterType.STARTS_WITH_LAZY:
        return path[:-1] == prefix and bool(path or not wanted.resource_id)
    return path == prefix


def takes(group, event_type, resource):
    path = segments(resource)
    same_type = group.event_type.lower().strip(".") == event_type.lower().strip(".")
    return same_type and (any(fits(f, path) for f in group.filters) if group.filters else not path)


@settings(derandomize=True, deadline=None, database=None, max_examples=200)
@given(st.lists(groups, min_size=1, max_size=4), types, resources)
def test_the_router_agrees_with_asking_every_queue(queues, event_type, resource):
    router = Router()
    for number, wanted in enumerate(queues):
        router.bind(number, bindings(wanted))
    router.unbind(0, bindings(queues[0]))
    expected = {
        number
        for number, wanted in enumerate(queues)
        if number and any(takes(group, event_type, resource) for group in wanted)
    }
    assert router.route(event_type, resource) == expected
    assert router.knows(event_type) or not expected
