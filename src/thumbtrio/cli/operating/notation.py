"""Filters as an operator types them, and events as text and as JSON."""

import json
import re
from datetime import UTC, datetime
from typing import Any

import orjson

from thumbtrio.core.events import Event, utc_now
from thumbtrio.core.filters import FilterGroup, FilterType, ResourceFilter
from thumbtrio.core.integers import with_exact_integers

FILTER_HELP = """\b
A FILTER is one of:
  TYPE              every event of the type
  TYPE=/photos/     those at any depth below /photos
  TYPE=/photos/*    those directly in /photos
  TYPE=/photos/a    those of exactly this resource
  TYPE=             those with no resource
"""


def filter_group(text: str) -> FilterGroup:
    kind, has_resource, resource = _utf8(text).partition("=")
    event_type(kind)
    if not has_resource:
        return FilterGroup.below(kind)
    if not resource:
        return FilterGroup(kind)
    if resource.endswith("/"):
        return FilterGroup.below(kind, resource)
    if resource.endswith("/*"):
        return FilterGroup(kind, [ResourceFilter(FilterType.STARTS_WITH_LAZY, resource[:-1])])
    if resource.endswith("*"):
        raise ValueError(f"a filter takes no pattern but a last /*, and {text!r} has one")
    return FilterGroup(kind, [ResourceFilter(FilterType.EQ, resource)])


def repeatable_filter(text: str) -> tuple[FilterGroup]:
    return (filter_group(text),)


def event_type(text: object) -> str:
    if not isinstance(text, str) or not re.fullmatch(r"[\w.-]+", text, re.ASCII):
        raise ValueError(f"expected an event type such as file.uploaded, not {text!r}")
    return text


def json_object(text: str | bytes) -> dict[str, Any]:
    try:
        value = orjson.loads(text)
    except orjson.JSONDecodeError as error:
        raise ValueError(f"not JSON: {error.msg}, at character {error.pos + 1}") from None
    if not isinstance(value, dict):
        raise ValueError("expected a JSON object")
    return with_exact_integers(text.encode() if isinstance(text, str) else text, value)


def read_event(fields: dict[str, Any]) -> Event:
    """From what `event_fields` gives, less what the broker sets. Raises ValueError."""
    if unknown := fields.keys() - _FIELDS:
        raise ValueError(f"{min(unknown)!r} is not one of {', '.join(_FIELDS)}")
    message, resource_id = fields.get("message"), fields.get("resource_id") or ""
    if not (isinstance(message, dict) and message):
        raise ValueError("message must be a JSON object that is not empty")
    if not isinstance(resource_id, str):
        raise ValueError("resource_id must be text")
    occurred_at = _read_time(fields["occurred_at"]) if "occurred_at" in fields else utc_now()
    return Event(event_type(fields.get("event_type")), message, _utf8(resource_id), occurred_at)


def event_fields(event: Event) -> dict[str, Any]:
    return {
        "event_type": event.event_type,
        "resource_id": event.resource_id,
        "message": event.message,
        "occurred_at": event.occurred_at.isoformat(),
        "published_at": event.published_at and event.published_at.isoformat(),
        "principal_identity": event.principal_identity,
    }


_FIELDS = list(event_fields(Event("", {})))


def event_text(event: Event) -> str:
    message = json.dumps(event.message, ensure_ascii=False)
    return "  ".join(filter(None, [event.event_type, event.resource_id, message]))


def time_text(time: datetime) -> str:
    return time.isoformat(timespec="seconds").replace("+00:00", "Z")


def _read_time(text: Any) -> datetime:
    try:
        if (time := datetime.fromisoformat(text)).tzinfo:
            return time.astimezone(UTC)
    except (TypeError, ValueError, OverflowError):
        pass
    raise ValueError("occurred_at must be a time with its zone, such as 2025-01-01T12:00:00Z")


def _utf8(text: str) -> str:
    if text.encode(errors="replace").decode() != text:
        raise ValueError(f"{text!r} is not UTF-8")
    return text
