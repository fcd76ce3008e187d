"""The settings that shape thumbnails: from flags, from a --config file, and as remembered."""

import difflib
import re
import tomllib
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

import attrs

from thumbtrio.core.errors import UsageError
from thumbtrio.core.settings import comma_list, integer
from thumbtrio.core.specification import MAX_SIDE, Crop, Format, Specification, Transform
from thumbtrio.core.variant import Variant, variant_name
from thumbtrio.rendering.formats import KINDS

Table = Mapping[str, Sequence[str]]
"""Settings by key, as texts that a user could have typed."""

DEFAULT_SIZES = "256x256", "512x512"
_MAX_CONFIG_BYTES = 2**20
_MAX_VARIANTS = 64
_CROPPING = Transform.CROP, Transform.SCALE_AND_CROP
_SIZE = re.compile(r"(\d*)\s*(?:([xX*\u00d7])\s*(\d*))?\s*(?:px)?")


def _size(text: str) -> tuple[int | None, int | None]:
    match, side = _SIZE.fullmatch(text), integer(1, MAX_SIDE)
    if not match or not (match[1] or match[3]):
        raise ValueError(f"expected a size such as 256x256, 400x or x300, not {text!r}")
    width, height = match[1], match[3] if match[2] else match[1]
    return side(width) if width else None, side(height) if height else None


def _size_name(text: str) -> str:
    return "x".join(str(side or "") for side in _size(text))


def _mode(text: str) -> int:
    if not re.fullmatch(r"(?:0o?)?[4-7][0-7]{2}", text):
        raise ValueError(
            f"expected an octal mode that its owner can read, such as 644, not {text!r}"
        )
    return int(text, 8)


def _header_value(text: str) -> str:
    if not re.fullmatch(r"[ -~]{1,1024}", text):
        raise ValueError(f"expected one line of ASCII, such as max-age=3600, not {text!r}")
    return text


def _kind(text: str) -> str:
    if text.lower() not in KINDS:
        raise ValueError(f"expected some of {', '.join(KINDS)}, not {text!r}")
    return text.lower()


def not_blank(text: str) -> str:
    if not text:
        raise ValueError("must not be blank")
    return text


_VARIANT_KEYS: dict[str, Callable[[str], Any]] = {
    "size": _size,
    "format": Format,
    "transform": Transform,
    "crop": Crop,
    "quality": integer(1, 100),
    "mode": _mode,
    "cache-control": _header_value,
}
_KEYS = _VARIANT_KEYS | {"exclude": not_blank, "include": not_blank, "kinds": _kind}
_COMMA_LISTS = {"size", "format", "kinds"}
_REPEATED = {*_COMMA_LISTS, "exclude", "include"}


@attrs.frozen
class Profile:
    """`top` holds what is for all variants, and their defaults. Raises UsageError if invalid."""

    top: Table = attrs.field(factory=dict)
    named: Mapping[str, Table] = attrs.field(factory=dict)
    variants: Sequence[Variant] = attrs.field(init=False, eq=False)

    @variants.default
    def _build_variants(self) -> list[Variant]:
        tables = {name: {**self.top, **table} for name, table in self.named.items()}
        if not self.named or all("size" in table for table in self.named.values()):
            for size in self.top.get("size", () if self.named else DEFAULT_SIZES):
                tables.setdefault(_size_name(size), {**self.top, "size": [size]})
        if len({name.lower() for name in tables}) < len(tables):
            raise UsageError("the names of two variants differ only in case")
        variants = [v for name, table in tables.items() for v in _variants(name, table)]
        if len(variants) > _MAX_VARIANTS:
            raise UsageError(
                f"that is {len(variants)} thumbnails a source; the limit is {_MAX_VARIANTS}"
            )
        return variants

    @classmethod
    def from_document(cls, document: Mapping[str, Any], flags: Collection[str] = ()) -> Self:
        """`flags` are the keys that name a flag, but cannot be set here."""
        named = document.get("variants", {})
        if not isinstance(named, dict) or not all(isinstance(t, dict) for t in named.values()):
            raise UsageError("variants: expected tables, such as [variants.card]")
        top = {key: value for key, value in document.items() if key != "variants"}
        tables = {}
        for name, table in named.items():
            with _naming("variants"):
                tables[variant_name(name)] = _table(table, f"variants.{name}.", _VARIANT_KEYS)
        return cls(_table(top, "", [*_KEYS, "variants"], flags), tables)

    def to_document(self) -> dict[str, Any]:
        return {**self.top, "variants": self.named}

    def with_flags(self, flags: Table) -> "Profile":
        """A flag beats the same key in every variant, and --size replaces the variants."""
        given = _table({key: texts for key, texts in flags.items() if texts}, "--", _KEYS)
        named = {
            name: {key: value for key, value in table.items() if key not in given}
            for name, table in ({} if "size" in given else self.named).items()
        }
        top = dict(self.top)
        if "crop" in given and [*map(Transform, top.get("transform", ()))] == [Transform.THUMBNAIL]:
            del top["transform"]  # That is the default, which a crop replaces.
        profile = Profile({**top, **given}, named)
        if "crop" in given:
            profile.check_crops(["--crop"])
        return profile

    def check_crops(self, general: Sequence[str]) -> None:
        """Raises UsageError for a crop that has no effect. `general` names one set for all."""
        cropped = {v.name for v in self.variants if v.specification.transform in _CROPPING}
        own = [
            f"variants.{n}.crop" for n, t in self.named.items() if "crop" in t and n not in cropped
        ]
        for key in own if cropped else [*general, *own]:
            raise UsageError(
                f"{key} has no effect here: it needs a size with both sides, "
                "and the transform crop or scale_and_crop"
            )

    @property
    def excludes(self) -> Sequence[str]:
        return self.top.get("exclude", ())

    @property
    def includes(self) -> Sequence[str]:
        return self.top.get("include", ())

    @property
    def kinds(self) -> Sequence[str]:
        return [*map(_kind, self.top.get("kinds", KINDS))]


def read_config(path: Path, flags: Collection[str]) -> Profile:
    """Raises UsageError. Blocks."""
    try:
        with path.open("rb") as file:
            if len(data := file.read(_MAX_CONFIG_BYTES + 1)) > _MAX_CONFIG_BYTES:
                raise UsageError("it is too long to be a settings file")
        profile = Profile.from_document(tomllib.loads(data.decode("utf-8-sig")), flags)
        profile.check_crops(["crop"] if "crop" in profile.top else [])
    except OSError as error:
        raise UsageError(f"cannot read --config {path}: {error.strerror}") from None
    except UnicodeError:
        raise UsageError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise UsageError(f"{path} is not valid TOML: {error}") from None
    except UsageError as error:
        raise UsageError(*(f"{path}: {problem}" for problem in error.args)) from None
    return profile


def nearest(word: str, known: Collection[str]) -> str:
    return difflib.get_close_matches(word.lower(), known, n=1, cutoff=0)[0]


def _table(
    given: Mapping[str, Any], prefix: str, keys: Collection[str], flags: Collection[str] = ()
) -> Table:
    table = {}
    for typed, value in given.items():
        key = typed.replace("_", "-")
        with _naming(prefix + typed):
            if key not in keys and key in _KEYS:
                raise ValueError("it is for all variants: put it at the top, before any [table]")
            if key not in keys and key in flags:
                raise ValueError(f"a file cannot set that: give --{key}")
            if key not in keys:
                raise ValueError(f"unknown key; the nearest is {nearest(key, keys)!r}")
            table[key] = _texts(key, value if isinstance(value, list | tuple) else [value])
    return table


def checked_flag(key: str, text: str) -> tuple[str]:
    """Raises ValueError, so that a command can name all of its bad flags at once."""
    _texts(key, [text])
    return (text,)


def _texts(key: str, values: Sequence[object]) -> list[str]:
    if key == "mode" and not all(isinstance(value, str) for value in values):
        raise ValueError('expected octal digits in quotes, such as "644"')
    if not all(type(value) in (str, int) for value in values):
        raise ValueError("expected text in quotes, a whole number, or a list of them")
    texts = [str(value).strip() for value in values]
    if key in _COMMA_LISTS:
        texts = [entry for text in texts for entry in comma_list(text)]
    distinct = list({_KEYS[key](text): text for text in texts}.values())
    if key not in _REPEATED and len(distinct) > 1:
        raise ValueError(f"expected one value, not {' and '.join(distinct)}")
    if not distinct and key in (*_VARIANT_KEYS, "kinds"):
        raise ValueError("expected a value, not an empty list")
    return distinct


def _variants(name: str, table: Table) -> list[Variant]:
    def value(key: str, default: Any = None) -> Any:
        return _VARIANT_KEYS[key](table[key][0]) if key in table else default

    with _naming(f"the variant {name}"):
        if len(table.get("size", ())) != 1:
            raise ValueError('it needs one size, such as size = "256x256"')
        width, height = value("size")
        # A crop alone asks for cropping, where there is a box to crop to.
        implied = Transform.CROP if "crop" in table and width and height else Transform.THUMBNAIL
        transform = value("transform", implied)
        if not (width and height) and transform is not Transform.THUMBNAIL:
            raise ValueError(
                f"the transform {transform.value} needs both sides of the size. "
                "For a free side, set the transform to thumbnail"
            )
    box = width or MAX_SIDE, height or MAX_SIDE
    how = transform, value("crop", Crop.CENTER), value("quality", 85)
    return [
        Variant(
            Specification(*box, Format(text), *how), name, value("mode"), value("cache-control")
        )
        for text in table.get("format", ["webp"])
    ]


@contextmanager
def _naming(what: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise UsageError(f"{what}: {error}") from None
