"""gRPC carries every number in a message as a double, which cannot hold every integer."""

import json
import re
from collections.abc import Mapping
from typing import TypeVar

T = TypeVar("T")
FieldPath = tuple[str | int, ...]
"""Where a value is in a JSON document, as in ("events", 1, "message")."""

_ROUNDED = "this integer would be rounded, as numbers travel as doubles; send it as a string"

_has_long_number = re.compile(rb"\d{19}").search


def path_text(path: FieldPath) -> str:
    steps = (f"[{step}]" if isinstance(step, int) else f".{step}" for step in path)
    return "".join(steps).removeprefix(".")


def rounding_problem(message: object) -> str | None:
    """Names an integer in the message that no double equals, if there is one."""
    unvisited: list[tuple[FieldPath, object]] = [(("message",), message)]
    visited = set()  # A program's message may contain itself.
    while unvisited:
        path, value = unvisited.pop()
        if isinstance(value, int):
            if value.bit_length() > 1023 or float(value) != value:
                return f"{path_text(path)}: {_ROUNDED}"
        elif isinstance(value, (dict, list, tuple, Mapping)) and id(value) not in visited:
            visited.add(id(value))
            items = enumerate(value) if isinstance(value, (list, tuple)) else value.items()
            unvisited += [((*path, key), item) for key, item in items if type(item) is not str]
    return None


def _integer(digits: str) -> float:
    """The store takes no integer of over 64 bits, but does take a double that equals it."""
    exact = int(digits)
    return float(digits) if exact.bit_length() > 63 and float(digits) == exact else exact


def with_exact_integers(text: bytes, parsed: T) -> T:
    """Parse valid JSON again if need be: the fast parser rounds integers of over 64 bits."""
    try:
        return json.loads(text, parse_int=_integer) if _has_long_number(text) else parsed
    except RecursionError:
        return parsed  # Publishing refuses such a depth anyway.
