"""The mark by which a thumbnail with no record is known to be ours, and unedited.

A signature is a fixed tag, then a digest of the rest of the file. It says nothing about the source.
It tells our files from other people's, but has no secret: anyone could make one on purpose.
"""

import struct
import zlib
from typing import assert_never

import xxhash

from thumbtrio.core.specification import Format

_TAG = b"thumbtrio\x01"
_DIGEST_BYTES = 8
_LENGTH = len(_TAG) + _DIGEST_BYTES
# A JPEG has its tag within this many bytes of its start, and any other file of its end.
_REACH = 48
# Ancillary and private, and not to be copied by an editor that changes the picture.
_PNG_CHUNK = b"thTR"
_PNG_END_BYTES = 12


def is_signed(data: bytes) -> bool:
    """Whether `data` is, byte for byte, something that `sign` or `signed` returned."""
    start = data.rfind(_TAG, -_REACH)
    if start < 0:
        start = data.find(_TAG, 0, _REACH)
    if start < 0:
        return False
    before, after = data[:start], data[start + _LENGTH :]
    return data == _joined(before, after[4:] if _opens_png_chunk(before) else after)


def signed(payload: bytes) -> bytes:
    """Any bytes, with a signature appended."""
    return _joined(payload, b"")


def sign(file: bytes, format: Format) -> bytes:
    """One of our encoders' files, with a signature where its format has room for private data."""
    match format:
        case Format.JPEG | Format.JPG:
            end = 4 + int.from_bytes(file[4:6])  # The JFIF segment must stay first.
            return _joined(file[:end] + struct.pack(">HH", 0xFFEF, 2 + _LENGTH), file[end:])
        case Format.PNG:
            chunks, last = file[:-_PNG_END_BYTES], file[-_PNG_END_BYTES:]
            return _joined(chunks + _LENGTH.to_bytes(4) + _PNG_CHUNK, last)
        case Format.GIF:  # Extensions came with version 89a.
            extension = b"!\xff\x0bTHUMBTRI1.0" + _LENGTH.to_bytes()
            return _joined(b"GIF89a" + file[6:-1] + extension, b"\0;")
        case Format.WEBP:
            body = b"WEBP" + _extended(file[12:]) + struct.pack("<4sI", b"thtr", _LENGTH)
            return _joined(struct.pack("<4sI", b"RIFF", len(body) + _LENGTH) + body, b"")
        case Format.AVIF:
            return _joined(file + struct.pack(">I4s", 8 + _LENGTH, b"free"), b"")
        case unknown:
            assert_never(unknown)


def _joined(before: bytes, after: bytes) -> bytes:
    signature = _TAG + xxhash.xxh3_64_digest(before + after, seed=len(before))
    if _opens_png_chunk(before):
        signature += zlib.crc32(_PNG_CHUNK + signature).to_bytes(4)
    return before + signature + after


def _opens_png_chunk(before: bytes) -> bool:
    return before.endswith(_PNG_CHUNK)


def _extended(chunks: bytes) -> bytes:
    """Only a WebP that starts with a VP8X chunk may hold unknown ones."""
    if chunks.startswith(b"VP8X"):
        return chunks
    sides = ((side & 0x3FFF) - 1 for side in struct.unpack_from("<HH", chunks, 14))
    canvas = b"".join(side.to_bytes(3, "little") for side in sides)
    return struct.pack("<4sI4x", b"VP8X", 10) + canvas + chunks
