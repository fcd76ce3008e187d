"""A setting is declared once, as an attrs field. Its variable, flag and reference row follow.

Parsers take what a person typed, already trimmed, and raise ValueError with what they expected.
Any such function will do; a `Parser` also checks the values that a program passes.
"""

import numbers
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Generic, TypeVar

import attrs

from thumbtrio.core.errors import UsageError

T = TypeVar("T")

_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_BYTES = {"": 1, "b": 1, "kb": 10**3, "mb": 10**6, "gb": 10**9}
_BYTES |= {"kib": 2**10, "mib": 2**20, "gib": 2**30}


@attrs.frozen
class Parser(Generic[T]):
    """`check` returns a program's value as the setting's type, or raises as `parse` does.

    It raises TypeError for a value of the wrong kind.
    """

    parse: Callable[[str], T]
    check: Callable[[Any], T]

    def __call__(self, text: str) -> T:
        return self.parse(text)


@attrs.frozen
class Setting:
    parse: Callable[[str], Any]
    meaning: str
    default: str | None
    variable: str | None
    flag: str | None
    required: bool
    repeated: bool


def setting(
    parse: Callable[[str], Any],
    meaning: str,
    *,
    default: str | None = None,
    variable: str | None = None,
    flag: str | None = None,
    required: bool = False,
    repeated: bool = False,
    secret: bool = False,
) -> Any:
    """Declare a field of a `kw_only` attrs class.

    `default` is written as a user would type it; without one, the value is None. `flag` defaults
    to the variable in kebab case; a secret has none, since other users can read a command line.
    A `repeated` flag's parser returns a tuple, and the tuples are joined.
    """
    if flag is None and variable and not secret:
        flag = "--" + variable.lower().replace("_", "-")
    value = parse(default) if default is not None else () if repeated else None

    def checked(given: Any, field: "attrs.Attribute[Any]") -> Any:
        if not isinstance(parse, Parser) or (given is None and value is None and not required):
            return given
        try:
            return parse.check(given)
        except (TypeError, ValueError) as error:
            kind = TypeError if isinstance(error, TypeError) else ValueError
            raise kind(f"{field.alias}: {error}") from None

    return attrs.field(
        default=attrs.NOTHING if required else value,
        converter=attrs.Converter(checked, takes_field=True),
        repr=not secret,
        metadata={Setting: Setting(parse, meaning, default, variable, flag, required, repeated)},
    )


def declared(settings_class: type) -> Iterator[Setting]:
    """Every setting of a class. A field that is not a setting holds another settings class."""
    for field in attrs.fields(settings_class):
        if Setting in field.metadata:
            yield field.metadata[Setting]
        else:
            yield from declared(field.type)


def load(
    settings_class: type[T], flags: Mapping[str, Sequence[str]], environment: Mapping[str, str]
) -> T:
    """Build settings from flags, then variables, then defaults.

    Raises one UsageError that names every problem. A class checks its fields against each other
    in `__attrs_post_init__`, by raising UsageError.
    """
    values: dict[str, Any] = {}
    problems: list[str] = []
    for field in attrs.fields(settings_class):  # type: ignore[arg-type]
        try:
            if Setting not in field.metadata:
                values[field.alias] = load(field.type, flags, environment)
            elif (value := _read(field.metadata[Setting], flags, environment)) is not None:
                values[field.alias] = value
        except UsageError as error:
            problems += error.args
    if problems:
        raise UsageError(*problems)
    return settings_class(**values)


def _read(
    wanted: Setting, flags: Mapping[str, Sequence[str]], environment: Mapping[str, str]
) -> Any:
    if texts := flags.get(wanted.flag or ""):
        name = wanted.flag
    elif text := environment.get(wanted.variable or "", "").strip():
        name, texts = wanted.variable, [text]
    elif wanted.required:
        raise UsageError(f"{wanted.variable or wanted.flag} is required: {wanted.meaning}")
    else:
        return None
    try:
        if wanted.repeated:
            return tuple(item for text in texts for item in wanted.parse(text.strip()))
        return wanted.parse(texts[-1].strip())
    except ValueError as error:
        raise UsageError(f"{name}: {error}") from None


def _parse_boolean(text: str) -> bool:
    try:
        return attrs.converters.to_bool(text.lower())
    except ValueError:
        raise ValueError(f"expected true or false, not {text!r}") from None


def _check_boolean(value: Any) -> bool:
    if not isinstance(value, bool):
        raise TypeError(f"expected True or False, not {value!r}")
    return value


boolean = Parser(_parse_boolean, _check_boolean)


def _require_number(value: Any, expected: str) -> None:
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"expected {expected}, not {value!r}")


def integer(minimum: int = 0, maximum: int | None = None) -> Parser[int]:
    bounds = f"of at least {minimum}" if maximum is None else f"from {minimum} to {maximum}"
    expected = f"a whole number {bounds}"

    def in_bounds(value: float) -> bool:
        return value >= minimum and (maximum is None or value <= maximum)

    def parse(text: str) -> int:
        if re.fullmatch(r"\+?\d[\d_]*", text) and in_bounds(value := int(text.replace("_", ""))):
            return value
        raise ValueError(f"expected {expected}, not {text!r}")

    def check(value: Any) -> int:
        _require_number(value, expected)
        if value % 1 == 0 and in_bounds(value):  # 50e6 is a whole number too.
            return int(value)
        raise ValueError(f"expected {expected}, not {value!r}")

    return Parser(parse, check)


def duration(
    bare_unit: str = "s", minimum: float = 0.001, *, zero_in_python: bool = False
) -> Parser[float]:
    """Seconds, from `250ms`, `2s`, `1h` or a bare number in `bare_unit`.

    `minimum` catches a mistaken unit, so it binds only text. A program may pass any positive
    number, and zero if `zero_in_python` or `minimum` allows it.
    """
    allows_zero = zero_in_python or minimum == 0

    def parse(text: str) -> float:
        value = _quantity(text, _SECONDS | {"": _SECONDS[bare_unit]}, "a duration such as 30s")
        if value < minimum:
            raise ValueError(f"expected at least {minimum:g}s, not {text!r} ({value:g}s)")
        return value

    def check(value: Any) -> float:
        _require_number(value, "a number of seconds")
        if value > 0 or (value == 0 and allows_zero):
            return float(value)
        raise ValueError(f"expected a positive number of seconds, not {value!r}")

    return Parser(parse, check)


def _parse_byte_size(text: str) -> int:
    if (value := int(_quantity(text, _BYTES, "a size such as 256MiB"))) < 1:
        raise ValueError(f"expected at least one byte, not {text!r}")
    return value


byte_size = Parser(_parse_byte_size, integer(1).check)


def _quantity(text: str, units: Mapping[str, float], example: str) -> float:
    match = re.fullmatch(r"(\d+(?:\.\d+)?)\s*([a-z]*)", text.lower())
    if not match or match[2] not in units:
        raise ValueError(f"expected {example}, not {text!r}")
    return float(match[1]) * units[match[2]]


def comma_list(text: str) -> tuple[str, ...]:
    entries = tuple(entry.strip() for entry in text.split(","))
    if not all(entries):
        raise ValueError(f"{text!r} has a blank entry")
    return entries


def sizes(text: str) -> tuple[tuple[int, int], ...]:
    """`256x256,512x384`. A lone number is a square."""
    side = integer(1, 4096)
    boxes = []
    for entry in comma_list(text):
        match = re.fullmatch(r"(\d+)(?:\s*[xX*\u00d7]\s*(\d+))?(?:\s*px)?", entry)
        if not match:
            raise ValueError(f"expected a size such as 256x256, not {entry!r}")
        boxes.append((side(match[1]), side(match[2] or match[1])))
    return tuple(boxes)
