"""Methods and their messages, and the seam between betterproto2 and the protobuf runtime.

Messages are betterproto2 dataclasses, except those that hold a Struct or bulk bytes. Parsing those
in Python is a hundred times slower, so they are the runtime's classes, from the same descriptors.
"""

import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Generic, TypeVar

import attrs
import betterproto2
from google.protobuf.message import Message
from google.protobuf.message_factory import GetMessageClass

Request = TypeVar("Request")
Response = TypeVar("Response")
M = TypeVar("M", bound=betterproto2.Message)

# Protobuf parsers stop at 100 levels, and each level of a Struct takes three.
MAX_JSON_DEPTH = 30
MAX_REQUEST_ITEMS = 20_000


@attrs.frozen
class Method(Generic[Request, Response]):
    """A method's path and its parsers, which raise ValueError or protobuf's DecodeError."""

    path: str
    parse_request: Callable[[bytes], Request]
    parse_response: Callable[[bytes], Response]

    @property
    def service(self) -> str:
        return self.path.split("/")[1]


def runtime(message_class: type[betterproto2.Message]) -> Any:
    """The protobuf runtime's class for a generated message. Its constructor takes nested dicts."""
    return GetMessageClass(message_class.DESCRIPTOR)  # type: ignore[attr-defined]


def fast(message_class: type[betterproto2.Message]) -> Callable[[bytes], Any]:
    """A parser that gives the runtime's message."""
    parse: Callable[[bytes], Any] = runtime(message_class).FromString
    return parse


def typed(message_class: type[M], max_items: float = MAX_REQUEST_ITEMS) -> Callable[[bytes], M]:
    """A parser that gives the dataclass.

    The runtime reads the bytes first: betterproto2 accepts truncated and mistyped fields, and
    takes seconds over a few megabytes of tiny ones.
    """
    check = fast(message_class)

    def parse(data: bytes) -> M:
        message = check(data)
        if len(data) > max_items and _holds_more(message, max_items):
            raise ValueError(f"it holds over {max_items:,} items")
        message.DiscardUnknownFields()
        return message_class.parse(message.SerializeToString())

    return parse


def _holds_more(message: Message, max_items: float) -> bool:
    items, unvisited = 0, [message]
    while unvisited:
        for field, value in unvisited.pop().ListFields():
            values = value if field.is_repeated else [value]
            items += len(values)
            if items > max_items:
                return True
            if field.message_type:
                unvisited += values
    return False


def read_struct(struct: Any) -> dict[str, Any]:
    """A Struct as JSON, its numbers as floats. Raises ValueError if one is not finite."""
    fields = struct.fields
    return {name: read_value(fields[name]) for name in fields}


def read_value(value: Any) -> Any:
    match value.WhichOneof("kind"):
        case "string_value":
            return value.string_value
        case "number_value":
            return _finite(value.number_value)
        case "bool_value":
            return value.bool_value
        case "struct_value":
            return read_struct(value.struct_value)
        case "list_value":
            return [read_value(item) for item in value.list_value.values]
    return None


def write_struct(struct: Any, json: Mapping[str, Any], depth: int = 1) -> None:
    """Fill a Struct. Raises ValueError for what a Struct cannot hold."""
    struct.SetInParent()
    fields = struct.fields
    try:
        for name, item in json.items():
            _write_value(fields[name], item, depth)
    except (TypeError, OverflowError) as error:
        raise ValueError(f"not JSON: {error}") from None


def _write_value(value: Any, json: object, depth: int) -> None:
    if isinstance(json, str):
        value.string_value = json
    elif isinstance(json, bool):
        value.bool_value = json
    elif isinstance(json, int | float):
        value.number_value = _finite(json)
    elif json is None:
        value.null_value = 0
    elif depth >= MAX_JSON_DEPTH:
        raise ValueError(f"nested over {MAX_JSON_DEPTH} levels deep")
    elif isinstance(json, Mapping):
        write_struct(value.struct_value, json, depth + 1)
    elif isinstance(json, list | tuple):
        _write_list(value.list_value, json, depth + 1)
    else:
        raise ValueError(f"not JSON: a value of type {type(json).__name__}")


def _write_list(list_value: Any, items: Iterable[object], depth: int) -> None:
    list_value.SetInParent()
    for item in items:
        _write_value(list_value.values.add(), item, depth)


def _finite(number: float) -> float:
    if not math.isfinite(number):
        raise ValueError(f"not JSON: {number}")
    return number
