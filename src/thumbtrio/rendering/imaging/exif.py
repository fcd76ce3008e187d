"""The one thing that we read from EXIF. Pillow's general reader costs more than a tiny picture."""

import contextlib
import struct

_BYTE_ORDERS = {b"II": "<", b"MM": ">"}
_ORIENTATION = 0x0112
_INTEGER_TYPES = {1: "B", 3: "H", 4: "I", 8: "h", 9: "i"}


def exif_orientation(exif: bytes | memoryview | None) -> int:
    """From 1 to 8. Missing or broken EXIF means upright."""
    data = bytes(exif or b"").removeprefix(b"Exif\0\0")
    with contextlib.suppress(KeyError, struct.error):
        order = _BYTE_ORDERS[data[:2]]
        (directory,) = struct.unpack_from(order + "I", data, 4)
        (count,) = struct.unpack_from(order + "H", data, directory)
        for entry in range(directory + 2, directory + 2 + 12 * count, 12):
            tag, kind = struct.unpack_from(order + "HH", data, entry)
            if tag == _ORIENTATION:
                (value,) = struct.unpack_from(order + _INTEGER_TYPES[kind], data, entry + 8)
                return valid_orientation(value)
    return 1


def valid_orientation(value: object) -> int:
    return int(value) if isinstance(value, int) and 1 <= value <= 8 else 1
