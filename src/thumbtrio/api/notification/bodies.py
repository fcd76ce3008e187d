"""The JSON of the REST API. These models parse requests, and describe both directions.

A limit that is only described here is enforced by `rules`, for REST and gRPC alike.
"""

import codecs
from datetime import UTC, datetime
from typing import Annotated, Any, Literal, TypeVar

import orjson
from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator

from thumbtrio.api.notification import rules
from thumbtrio.core import events, filters
from thumbtrio.core.integers import FieldPath
from thumbtrio.rpc.notification_api import MAX_BATCH_EVENTS, MAX_TYPE_PARTS

M = TypeVar("M", bound=BaseModel)

MAX_GROUPS = 100

_TIME = (
    r"^[0-9]{4}-[0-9]{2}-[0-9]{2}T[0-9]{2}:[0-9]{2}:[0-9]{2}(\.[0-9]+)?(Z|[+-][0-9]{2}:[0-9]{2})$"
)
_FILTER_TYPES: dict[str | int, filters.FilterType] = {
    spelling: kind
    for kind in filters.FilterType
    for spelling in (kind.name.lower(), kind.name, kind.value)
}
_NOT_EQ: list[Any] = [name for name, kind in _FILTER_TYPES.items() if kind.name != "EQ"]


def _described(**schema: Any) -> Any:
    return Field(json_schema_extra=schema)


class _Body(BaseModel):
    model_config = ConfigDict(strict=True, defer_build=True)


class ResourceFilter(_Body):
    """Resource ids match by whole path segments. For every event of a type: greedy `/`."""

    model_config = ConfigDict(
        json_schema_extra={
            "anyOf": [
                {"properties": {"resource_id": {"minLength": 1}}},
                {"properties": {"filter_type": {"enum": _NOT_EQ}}},
            ]
        }
    )
    filter_type: Annotated[Any, _described(enum=list(_FILTER_TYPES))]
    resource_id: Annotated[str, Field(max_length=rules.MAX_FILTER_RESOURCE_ID)]

    @field_validator("filter_type")
    @classmethod
    def _known(cls, spelling: object) -> filters.FilterType:
        if type(spelling) not in (str, int) or spelling not in _FILTER_TYPES:
            raise ValueError("expected eq, starts_with_lazy, starts_with_greedy or unspecified")
        return _FILTER_TYPES[spelling]


class FilterGroup(_Body):
    """Events of one type that match any filter. With no filters: those with no resource id."""

    event_type: Annotated[
        str,
        Field(min_length=1, max_length=rules.MAX_FILTER_TYPE),
        _described(pattern=rf"^\.*[^./]*(\.[^./]*){{0,{MAX_TYPE_PARTS - 1}}}\.*$"),
    ]
    filters: Annotated[list[ResourceFilter], Field(max_length=rules.MAX_FILTERS, fail_fast=True)]


FilterGroups = Annotated[list[FilterGroup], Field(max_length=MAX_GROUPS, fail_fast=True)]
QueueId = Annotated[str, _described(pattern=f"^{rules.QUEUE_ID}$")]


class Subscription(_Body):
    filter_groups: FilterGroups = []
    previous_filter_groups: FilterGroups = []


class NewQueue(_Body):
    queue_id: QueueId | None = None
    filter_groups: Annotated[FilterGroups, _described(minItems=1)] = []
    model_config = ConfigDict(json_schema_extra={"required": ["filter_groups"]})


class QueueUpdate(_Body):
    queue_id: QueueId
    current_filter_groups: FilterGroups
    new_filter_groups: FilterGroups


class Resource(_Body):
    resource_id: Annotated[str, Field(max_length=rules.MAX_RESOURCE_ID)]


class Event(_Body):
    event_type: Annotated[str, Field(max_length=rules.MAX_EVENT_TYPE, pattern="^[a-zA-Z0-9._-]+$")]
    message: Annotated[dict[str, Any], _described(minProperties=1)]
    occurred_at: Annotated[str, Field(max_length=64, pattern=_TIME), _described(format="date-time")]
    resource: Resource | None = None

    def read(self, *path: str | int) -> tuple[FieldPath, events.Event]:
        try:
            occurred_at = datetime.fromisoformat(self.occurred_at).astimezone(UTC)
        except (ValueError, OverflowError):
            raise rules.Malformed((*path, "occurred_at"), "is not a real time") from None
        resource_id = self.resource.resource_id if self.resource else ""
        return path, events.Event(self.event_type, self.message, resource_id, occurred_at)


class Publication(_Body):
    event: Event


class Batch(_Body):
    events: Annotated[
        list[Event], Field(max_length=MAX_BATCH_EVENTS, fail_fast=True), _described(minItems=1)
    ]


class Result(_Body):
    """Success means that the event is stored in every queue that it matches."""

    event: Event
    success: bool
    failure_reason: str | None


class Published(_Body):
    result: Result


class BatchPublished(_Body):
    results: list[Result]


class Queue(_Body):
    queue_id: str
    created: bool


class Done(_Body):
    success: Literal[True] = True


class Health(_Body):
    status: Literal["healthy"] = "healthy"


class ChannelPool(_Body):
    """How many of the streams that may be open are."""

    utilization_percent: float
    channels_in_use: int
    channels_total: int


class Problem(_Body):
    loc: list[str | int]
    msg: str
    type: str


class Refusal(_Body):
    detail: str | list[Problem]


def load_json(data: bytes | str, *path: str) -> Any:
    try:
        return orjson.loads(data.removeprefix(codecs.BOM_UTF8) if isinstance(data, bytes) else data)
    except orjson.JSONDecodeError as error:
        raise rules.Malformed(path, f"is not JSON: {error}", "json_invalid") from None


def parse(model: type[M], json: object) -> M:
    try:
        return model.model_validate(json)
    except ValidationError as invalid:
        first = invalid.errors()[0]
        raise rules.Malformed(first["loc"], first["msg"], first["type"]) from None


def read_groups(groups: list[FilterGroup]) -> list[filters.FilterGroup]:
    return [
        filters.FilterGroup(
            group.event_type,
            [filters.ResourceFilter(one.filter_type, one.resource_id) for one in group.filters],
        )
        for group in groups
    ]
