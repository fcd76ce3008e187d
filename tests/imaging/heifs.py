"""HEIF files with any arrangement of boxes, around tiles that libheif has coded."""

import io
import struct

import pillow_heif

from thumbtrio.rendering.imaging.decoders.heif_boxes import Heif


def encoded(image, **options):
    file = io.BytesIO()
    picture = image if isinstance(image, pillow_heif.HeifFile) else pillow_heif.from_pillow(image)
    picture.save(file, **{"quality": 90, "enc_params": {"preset": "ultrafast"}} | options)
    return file.getvalue()


def by_libheif(source):
    return pillow_heif.open_heif(source).to_pillow()


def box(kind, *parts):
    content = b"".join(parts)
    return struct.pack(">I4s", 8 + len(content), kind) + content


def ispe(size):
    return box(b"ispe", struct.pack(">III", 0, *size))


def irot(turns):
    return box(b"irot", bytes([turns]))


def imir(axis):
    return box(b"imir", bytes([axis]))


def clap(width, height, x=0, y=0):
    return box(b"clap", struct.pack(">IIIIiIiI", width, 1, height, 1, x, 1, y, 1))


def tile(image, **options):
    """Its properties and its data."""
    file = Heif(encoded(image, **options))
    [item] = [item for item in file.items.values() if item.kind == b"hvc1"]
    return [box(b"hvcC", item.property(b"hvcC").rest), ispe(image.size)], item.data()


def cut(image, side):
    """Tiles, padded with black."""
    return [
        tile(image.crop((x, y, x + side, y + side)))
        for y in range(0, image.height, side)
        for x in range(0, image.width, side)
    ]


def single(coded, *properties):
    return _file([(b"hvc1", [*coded[0], *properties], coded[1])])


def grid(tiles, columns, size, *properties):
    layout = struct.pack(">HBBHH", 0, len(tiles) // columns - 1, columns - 1, *size)
    return _file([(b"grid", [ispe(size), *properties], layout), *((b"hvc1", *t) for t in tiles)])


def _file(items):
    """The first item is the primary one, and is made of the others."""
    start = box(b"ftyp", b"heic\0\0\0\0mif1heic")
    properties = list(dict.fromkeys(each for _, own, _ in items for each in own))
    data = b"".join(dict.fromkeys(content for *_, content in items))
    names = places = uses = b""
    for number, (kind, own, content) in enumerate(items, 1):
        names += box(b"infe", struct.pack(">B3xHH4sx", 2, number, 0, kind))
        offset = len(start) + 8 + data.index(content)
        places += struct.pack(">HHHII", number, 0, 1, offset, len(content))
        uses += struct.pack(">HB", number, len(own))
        uses += bytes(0x81 + properties.index(each) for each in own)
    count = len(items)
    parts = struct.pack(f">{count + 1}H", 1, count - 1, *range(2, count + 1))
    meta = [
        box(b"hdlr", bytes(8), b"pict", bytes(13)),
        box(b"pitm", struct.pack(">IH", 0, 1)),
        box(b"iinf", struct.pack(">IH", 0, count), names),
        box(b"iloc", struct.pack(">IBBH", 0, 0x44, 0, count), places),
        box(b"iprp", box(b"ipco", *properties), box(b"ipma", struct.pack(">II", 0, count), uses)),
        box(b"iref", bytes(4), box(b"dimg", parts)) if count > 1 else b"",
    ]
    return start + box(b"mdat", data) + box(b"meta", bytes(4), *meta)
