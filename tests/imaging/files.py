"""Writers of the formats that no library at hand writes."""

import io
import struct

import imagecodecs
import numpy
import tifffile

from tests.imaging.pictures import light_of, saved


def pdf(content, page="/MediaBox[0 0 200 100]", catalog="", extra=(), trailer=""):
    """One page. The objects of `extra` are numbered from 5."""
    objects = [
        f"<</Type/Catalog/Pages 2 0 R{catalog}>>",
        "<</Type/Pages/Kids[3 0 R]/Count 1>>",
        f"<</Type/Page/Parent 2 0 R/Contents 4 0 R{page}>>",
        stream(content),
        *extra,
    ]
    text, table = "%PDF-1.7\n", f"xref\n0 {len(objects) + 1}\n0000000000 65535 f \n"
    for number, body in enumerate(objects, 1):
        table += f"{len(text):010} 00000 n \n"
        text += f"{number} 0 obj\n{body}\nendobj\n"
    end = f"trailer<</Root 1 0 R/Size {len(objects) + 1}{trailer}>>\nstartxref\n{len(text)}\n%%EOF"
    return (text + table + end).encode()


def stream(content, entries=""):
    return f"<<{entries}/Length {len(content)}>>stream\n{content}\nendstream"


def svg(body, attributes='width="40" height="20"', prologue=""):
    names = 'xmlns="http://www.w3.org/2000/svg" xmlns:xlink="http://www.w3.org/1999/xlink"'
    return f"{prologue}<svg {names} {attributes}>{body}</svg>".encode()


def dng(image, preview=None, orientation=1, tags=()):
    """As a camera whose filters are sRGB's primaries would record `image`."""
    light = light_of(image)
    rows, columns = numpy.indices(light.shape[:2])
    mosaic = (light[rows, columns, rows % 2 + columns % 2] * 65535).astype("u2")
    from_xyz = 32406, -15372, -4986, -9689, 18758, 415, 557, -2040, 10570
    camera = [
        (271, "s", 0, "Nobody"),
        (272, "s", 0, "Test"),
        (274, "H", 1, orientation),
        (50706, "B", 4, (1, 4, 0, 0)),
        (50721, "2i", 9, [n for value in from_xyz for n in (value, 10000)]),
        (50728, "2I", 3, (1, 1) * 3),
        (50778, "H", 1, 21),
    ]
    sensor = [(33421, "H", 2, (2, 2)), (33422, "B", 4, (0, 1, 1, 2)), *tags]
    file = io.BytesIO()
    with tifffile.TiffWriter(file) as writer:
        if preview:
            writer.write(
                iter([saved(preview, "JPEG", quality=95)]),
                shape=(preview.height, preview.width, 3),
                dtype="u1",
                compression="jpeg",
                rowsperstrip=preview.height,
                subfiletype=1,
                subifds=1,
                extratags=camera,
                metadata=None,
            )
        extra = sensor if preview else camera + sensor
        writer.write(mosaic, photometric="cfa", extratags=extra, metadata=None)
    return file.getvalue()


def psd(samples, mode=3, *, packed=True, large=False, layers=0, resources=(), palette=b""):
    samples = numpy.atleast_3d(samples)
    height, width, channels = samples.shape
    depth = 1 if samples.dtype == bool else 8 * samples.itemsize
    planes = samples.transpose(2, 0, 1).astype(samples.dtype.newbyteorder(">"))
    planes = numpy.packbits(planes, axis=2) if depth == 1 else planes
    rows = [row.tobytes() for plane in planes for row in plane]
    if packed:
        rows = [imagecodecs.packbits_encode(row) for row in rows]
        rows = [*(len(row).to_bytes(4 if large else 2) for row in rows), *rows]

    def section(data, width=4):
        return len(data).to_bytes(width) + data

    blocks = b"".join(
        struct.pack(">4sHxx", b"8BIM", number) + section(data) + bytes(len(data) % 2)
        for number, data in dict(resources).items()
    )
    wide = 8 if large else 4
    return b"".join(
        (
            struct.pack(">4sH6xHIIHH", b"8BPS", 1 + large, channels, height, width, depth, mode),
            section(palette),
            section(blocks),
            section(section(struct.pack(">h6x", layers), wide) if layers else b"", wide),
            int(packed).to_bytes(2),
            *rows,
        )
    )


def dds(size, data, format=None, *, masks=None, bits=0, levels=1, alpha_mode=0):
    """`format` is a DXGI number or four characters."""
    is_dx10 = isinstance(format, int)
    flags = 4 if format else 0x40 + (len(masks) == 4)
    code = b"DX10" if is_dx10 else format or b""
    header = struct.pack("<4s4I8xI44x", b"DDS ", 124, 0x21007, *size[::-1], levels)
    header += struct.pack("<2I4s5I20x", 32, flags, code, bits, *[*(masks or ()), 0, 0, 0, 0][:4])
    return header + (struct.pack("<5I", format, 3, 0, 1, alpha_mode) if is_dx10 else b"") + data


def exr(channels, size, corner=(0, 0), display=None, **floats):
    """Uncompressed floats. A channel that is smaller than `size` is subsampled."""

    def attribute(name, kind, data):
        return f"{name}\0{kind}\0".encode() + struct.pack("<I", len(data)) + data

    channels = {name: numpy.asarray(channels[name], "<f4") for name in sorted(channels)}
    steps = {name: size[1] // len(plane) for name, plane in channels.items()}
    listed = b"".join(n.encode() + struct.pack("<xi4xii", 2, s, s) for n, s in steps.items())
    window = *corner, corner[0] + size[0] - 1, corner[1] + size[1] - 1
    header = b"v/1\x01\x02\0\0\0" + b"".join(
        attribute(*each)
        for each in (
            ("channels", "chlist", listed + b"\0"),
            ("compression", "compression", b"\0"),
            ("dataWindow", "box2i", struct.pack("<4i", *window)),
            ("displayWindow", "box2i", struct.pack("<4i", *display or window)),
            ("lineOrder", "lineOrder", b"\0"),
            ("screenWindowCenter", "v2f", bytes(8)),
            ("screenWindowWidth", "float", struct.pack("<f", 1)),
            *(
                (name, name if len(values) > 1 else "float", numpy.array(values, "<f4").tobytes())
                for name, values in ({"pixelAspectRatio": [1]} | floats).items()
            ),
        )
    )
    table, body = b"", b""
    for y in range(size[1]):
        row = b"".join(channels[n][y // s].tobytes() for n, s in steps.items() if y % s == 0)
        table += struct.pack("<Q", len(header) + 1 + 8 * size[1] + len(body))
        body += struct.pack("<iI", corner[1] + y, len(row)) + row
    return header + b"\0" + table + body


def radiance(light, axes="-Y {} +X {}", header="FORMAT=32-bit_rle_rgbe"):
    pixels = imagecodecs.rgbe_encode(numpy.ascontiguousarray(light, "f4"), header=False, rle=True)
    return f"#?RADIANCE\n{header}\n\n{axes.format(*light.shape[:2])}\n".encode() + pixels
