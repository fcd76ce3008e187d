"""The two things that we read from EXIF. Pillow's general reader costs more than a tiny picture."""

import contextlib
import struct

from thumbtrio.rendering.imaging.profiles import matrix_profile

Exif = bytes | memoryview | None

_BYTE_ORDERS = {b"II": "<", b"MM": ">"}
_ORIENTATION, _PHOTO, _COLOUR_SPACE, _INTEROPERABILITY, _INDEX = 0x0112, 0x8769, 0xA001, 0xA005, 1
# Text is read as its first four bytes, which are all of an index.
_TYPES = {1: "B", 2: "4s", 3: "H", 4: "I", 8: "h", 9: "i", 13: "I"}
_SRGB, _SONY_ADOBE_RGB = 1, 2
_ADOBE_RGB = 0.64, 0.33, 0.21, 0.71, 0.15, 0.06, 0.3127, 0.3290
_ADOBE_GAMMA = 563 / 256


def exif_orientation(exif: Exif) -> int:
    """From 1 to 8. Missing or broken EXIF means upright."""
    return valid_orientation(_value(exif, _ORIENTATION))


def valid_orientation(value: object) -> int:
    return int(value) if isinstance(value, int) and 1 <= value <= 8 else 1


def exif_profile(exif: Exif) -> bytes | None:
    """A camera that is set to Adobe RGB embeds no profile, and only says so here."""
    space = _value(exif, _PHOTO, _COLOUR_SPACE)
    if space == _SONY_ADOBE_RGB or (
        space != _SRGB and _value(exif, _PHOTO, _INTEROPERABILITY, _INDEX) == b"R03\0"
    ):
        return matrix_profile(_ADOBE_RGB, _ADOBE_GAMMA)
    return None


def _value(exif: Exif, *path: int) -> object:
    """Each tag of `path` but the last points to the directory that holds the next."""
    data = bytes(exif or b"").removeprefix(b"Exif\0\0")
    with contextlib.suppress(KeyError, ValueError, struct.error):
        order = _BYTE_ORDERS[data[:2]]
        (value,) = struct.unpack_from(order + "I", data, 4)
        for tag in path:
            value = _find(data, order, int(value), tag)
        return value
    return None


def _find(data: bytes, order: str, directory: int, wanted: int) -> object:
    (count,) = struct.unpack_from(order + "H", data, directory)
    for entry in range(directory + 2, directory + 2 + 12 * count, 12):
        tag, kind = struct.unpack_from(order + "HH", data, entry)
        if tag == wanted:
            return struct.unpack_from(order + _TYPES[kind], data, entry + 8)[0]
    raise KeyError(wanted)
