"""PNG's container, which both the decoder and the encoder write."""

import struct

import deflate

SIGNATURE = b"\x89PNG\r\n\x1a\n"
COLOUR_TYPES = {"L": 0, "RGB": 2, "LA": 4, "RGBA": 6}


def chunk(name: bytes, data: bytes | bytearray | memoryview) -> bytes:
    checksum = deflate.crc32(data, deflate.crc32(name))
    return b"".join((len(data).to_bytes(4), name, data, checksum.to_bytes(4)))


def assemble(mode: str, size: tuple[int, int], rows: bytes, level: int) -> bytes:
    """An 8-bit PNG of `rows`, each of which starts with the number of its filter."""
    header = struct.pack(">IIBBxxx", *size, 8, COLOUR_TYPES[mode])
    pixels = chunk(b"IDAT", deflate.zlib_compress(rows, level))
    return b"".join((SIGNATURE, chunk(b"IHDR", header), pixels, chunk(b"IEND", b"")))
