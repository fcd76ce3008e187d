"""What the Notification API accepts, over REST and gRPC alike.

Every refusal is INVALID_ARGUMENT. REST tells three kinds apart, by their classes.
"""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

from thumbtrio.core.errors import Code, ServiceError
from thumbtrio.core.events import STORAGE_CREATED, STORAGE_DELETED, Event
from thumbtrio.core.filters import FilterGroup, FilterType, ResourceFilter, segments, type_key
from thumbtrio.core.integers import FieldPath, path_text
from thumbtrio.rpc.messages import MAX_JSON_DEPTH
from thumbtrio.rpc.notification_api import MAX_BATCH_EVENTS, unroutable

MAX_EVENT_TYPE = 256
MAX_RESOURCE_ID = 2048
MAX_MESSAGE_BYTES = 65536
MAX_FILTERS = 100
MAX_FILTER_TYPE = 1024
MAX_FILTER_RESOURCE_ID = 4096
MAX_GREEDY_SEGMENTS = 35
QUEUE_ID = "[A-Za-z0-9._-]{1,200}"
RECONNECT_TOKEN = "[!-~]{1,200}"

FOLDER_CREATED = "omni.storage.dir_created"
FOLDER_DELETED = "omni.storage.dir_deleted"
_FOLDER_TYPES = {FOLDER_CREATED, FOLDER_DELETED}
_STORAGE_TYPES = {STORAGE_CREATED, STORAGE_DELETED, *_FOLDER_TYPES}


class BadRequest(ServiceError):
    def __init__(self, message: str) -> None:
        super().__init__(Code.INVALID_ARGUMENT, message)


class BrokenRule(BadRequest):
    """Well formed, but against the rules."""


class Malformed(BadRequest):
    """One field has the wrong shape. The message never quotes the field's value."""

    def __init__(self, path: FieldPath, problem: str, kind: str = "value_error") -> None:
        super().__init__(f"{field_name(path)}: {problem}")
        self.path = path
        self.problem = problem
        self.kind = kind


def field_name(path: FieldPath) -> str:
    return path_text(path) or "request"


def check_batch_size(size: int) -> None:
    if not size:
        raise BadRequest("A batch needs at least one event")
    if size > MAX_BATCH_EVENTS:
        raise Malformed(("events",), f"at most {MAX_BATCH_EVENTS} events fit in a batch")


def check_event(event: Event, path: FieldPath) -> None:
    _check_length(event.event_type, 1, MAX_EVENT_TYPE, (*path, "event_type"))
    _check_length(event.resource_id, 0, MAX_RESOURCE_ID, (*path, "resource", "resource_id"))
    if _too_deep(event.message):
        raise Malformed((*path, "message"), f"is nested over {MAX_JSON_DEPTH} levels deep")
    if len(json.dumps(event.message)) > MAX_MESSAGE_BYTES:
        raise message_too_large(path)
    if not event.message:
        raise BadRequest(f"{field_name(path)}.message must not be empty")
    if not event.resource_id and type_key(event.event_type) in _STORAGE_TYPES:
        raise BadRequest(f"{field_name(path)}: a storage event needs a resource_id")


def message_too_large(path: FieldPath) -> Malformed:
    return Malformed((*path, "message"), f"is over {MAX_MESSAGE_BYTES} bytes as JSON")


def _too_deep(message: Mapping[str, Any]) -> bool:
    level: list[Any] = [message]
    for _ in range(MAX_JSON_DEPTH):
        items = (item for one in level for item in (one if type(one) is list else one.values()))
        if not (level := [item for item in items if type(item) in (list, dict)]):
            return False
    return True


def check_new_queue(queue_id: str, groups: Sequence[FilterGroup]) -> None:
    check_queue_id(queue_id)
    if not groups:
        raise BrokenRule("filter_groups needs at least one group")
    check_filter_groups(groups, "filter_groups")


def check_filter_update(current: Sequence[FilterGroup], new: Sequence[FilterGroup]) -> None:
    check_filter_groups(current, "current_filter_groups")
    check_filter_groups(new, "new_filter_groups")


def check_filter_groups(groups: Sequence[FilterGroup], field: str) -> None:
    for index, group in enumerate(groups):
        path = (field, index)
        _check_length(group.event_type, 1, MAX_FILTER_TYPE, (*path, "event_type"))
        if len(group.filters) > MAX_FILTERS:
            raise Malformed((*path, "filters"), f"at most {MAX_FILTERS} filters fit in a group")
        if reason := unroutable(group.event_type):
            raise BadRequest(f"{field_name(path)}: {reason}")
        event_type = type_key(group.event_type)
        if event_type in _STORAGE_TYPES and not group.filters:
            raise BrokenRule(f"{field_name(path)}: A storage event type needs at least one filter")
        for number, wanted in enumerate(group.filters):
            inner = (*path, "filters", number)
            _check_length(wanted.resource_id, 0, MAX_FILTER_RESOURCE_ID, (*inner, "resource_id"))
            if reason := _broken_rule(event_type, wanted):
                raise BrokenRule(f"{field_name(inner)}: {reason}")


def _broken_rule(event_type: str, wanted: ResourceFilter) -> str | None:
    exact = wanted.filter_type is FilterType.EQ
    greedy = wanted.filter_type is FilterType.STARTS_WITH_GREEDY
    if exact and not wanted.resource_id:
        return "Resource id is required when filter type is EQ"
    if greedy and len(segments(wanted.resource_id)) > MAX_GREEDY_SEGMENTS:
        return f"A greedy filter has at most {MAX_GREEDY_SEGMENTS} segments"
    if event_type in _STORAGE_TYPES and (exact or not wanted.resource_id.endswith("/")):
        return "A storage event type needs a prefix filter whose resource id ends in /"
    if event_type in _FOLDER_TYPES and greedy:
        return "A folder event type cannot have a greedy filter"
    return None


def check_queue_id(queue_id: str) -> None:
    if not queue_id:
        raise Malformed(("queue_id",), "Queue ID is missing", "missing")
    if not re.fullmatch(QUEUE_ID, queue_id):
        raise Malformed(("queue_id",), f"must match ^{QUEUE_ID}$")


def check_reconnect_token(token: str, field: str = "reconnect_token") -> None:
    if not re.fullmatch(RECONNECT_TOKEN, token):
        raise Malformed((field,), "must be 1 to 200 printable ASCII characters, with no spaces")


def _check_length(text: str, least: int, most: int, path: FieldPath) -> None:
    if not least <= len(text) <= most:
        raise Malformed(path, f"must have {least} to {most} characters")
