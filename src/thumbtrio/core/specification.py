"""What a thumbnail should look like, and how that is written in a message."""

import enum
import functools
from collections.abc import Mapping
from typing import Any, Self

import attrs

MAX_SIDE = 8192
_FIELDS = "width", "height", "encoding_format", "transform_type", "quality", "preserve_aspect_ratio"


class _Choice(enum.Enum):
    """Members are found by name too, as people type it: `Format("jpg")`, `Crop("top-left")`."""

    @classmethod
    def _missing_(cls, value: object) -> Self:
        name = str(value).strip().upper().replace("-", "_")
        if name in cls.__members__:
            return cls[name]
        raise ValueError(f"{value!r} is not one of {', '.join(m.value for m in cls)}")


class Format(_Choice):
    PNG = "png"
    JPEG = "jpeg"
    JPG = "jpeg"
    GIF = "gif"
    WEBP = "webp"
    AVIF = "avif"

    @property
    def content_type(self) -> str:
        return f"image/{self.value}"


# The Thumbnail API's protocol has no AVIF.
API_FORMATS = {name: format for name, format in Format.__members__.items() if name != "AVIF"}


class Transform(_Choice):
    SQUARE = "square"
    SCALE_BY_WIDTH = "scale_by_width"
    SCALE_BY_HEIGHT = "scale_by_height"
    CROP = "crop"
    FIT = "fit"
    SCALE_AND_CROP = "scale_and_crop"
    THUMBNAIL = "thumbnail"
    RESIZE = "resize"


class Crop(_Choice):
    CENTER = "center"
    TOP = "top"
    BOTTOM = "bottom"
    LEFT = "left"
    RIGHT = "right"
    TOP_LEFT = "top_left"
    TOP_RIGHT = "top_right"
    BOTTOM_LEFT = "bottom_left"
    BOTTOM_RIGHT = "bottom_right"
    SMART = "smart"


def _format(value: Format | str) -> Format:
    return Format(value)


def _transform(value: Transform | str) -> Transform:
    return Transform(value)


def _crop(value: Crop | str) -> Crop:
    return Crop(value)


def _check_side(_: object, field: "attrs.Attribute[int]", value: int) -> None:
    if not isinstance(value, int) or not 1 <= value <= MAX_SIDE:
        raise ValueError(f"{field.name} must be a whole number from 1 to {MAX_SIDE}, not {value!r}")


@attrs.frozen(cache_hash=True)
class Specification:
    """A box, a way to fit the picture to it, and an encoding. Raises ValueError if invalid."""

    width: int = attrs.field(validator=_check_side)
    height: int = attrs.field(validator=_check_side)
    format: Format = attrs.field(default=Format.WEBP, converter=_format)
    transform: Transform = attrs.field(default=Transform.THUMBNAIL, converter=_transform)
    crop: Crop = attrs.field(default=Crop.CENTER, converter=_crop)
    quality: int = 85
    preserve_aspect_ratio: bool = True

    def __attrs_post_init__(self) -> None:
        has_quality = self.format in (Format.JPEG, Format.WEBP, Format.AVIF)
        if has_quality and not 1 <= self.quality <= 100:
            raise ValueError(f"quality must be from 1 to 100, not {self.quality!r}")

    def to_message(self) -> dict[str, Any]:
        return _message_of(self).copy()

    @staticmethod
    def from_message(message: object) -> "Specification":
        """All seven fields are required, and names are exact. Raises ValueError."""
        if not isinstance(message, Mapping):
            raise ValueError("specification is missing")
        fields = {name: message.get(name) for name in _FIELDS}
        fields["crop_strategy"] = message.get("crop_strategy", message.get("crop_direction"))
        try:
            return _from_fields(**fields)
        except TypeError:  # A list or an object cannot be a key of the cache.
            return _from_fields.__wrapped__(**fields)


# Every job and record carries one of the same few specifications, so both ways are cached.
@functools.lru_cache(maxsize=256)
def _message_of(specification: Specification) -> dict[str, Any]:
    return {
        "width": specification.width,
        "height": specification.height,
        "encoding_format": specification.format.name,
        "transform_type": specification.transform.name,
        "crop_strategy": specification.crop.name,
        "quality": specification.quality,
        "preserve_aspect_ratio": specification.preserve_aspect_ratio,
    }


@functools.lru_cache(maxsize=256, typed=True)
def _from_fields(**message: Any) -> Specification:
    if not isinstance(message["preserve_aspect_ratio"], bool):
        raise ValueError("preserve_aspect_ratio must be true or false")
    return Specification(
        whole_number(message, "width"),
        whole_number(message, "height"),
        _member_name(message, "encoding_format", Format),
        _member_name(message, "transform_type", Transform),
        _member_name(message, "crop_strategy", Crop),
        whole_number(message, "quality"),
        message["preserve_aspect_ratio"],
    )


def whole_number(message: Mapping[str, Any], field: str) -> int:
    """An unsigned 32-bit field, which gRPC delivers as a float. Raises ValueError."""
    value = message.get(field)
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise ValueError(f"{field} must be a number")
    if not 0 <= value < 2**32 or value != int(value):
        raise ValueError(f"{field} must be a whole number, not {value!r}")
    return int(value)


def _member_name(message: Mapping[str, Any], field: str, choices: type[_Choice]) -> str:
    name = message.get(field)
    if not isinstance(name, str) or name not in choices.__members__:
        raise ValueError(f"{field} must be one of {', '.join(m.name for m in choices)}")
    return name.lower()
