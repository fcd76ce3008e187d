import io
import struct

import numpy
import OpenEXR
import pytest
from PIL import Image

from tests.imaging.files import dds, exr, radiance
from tests.imaging.pictures import (
    is_near,
    light_of,
    middle,
    psnr,
    quadrants,
    saved,
    scene,
    thumbnail,
)
from thumbtrio import RenderError

# Linear light, and the same in sRGB.
LIGHT, SHOWN = (0.5, 0.216, 0.05), (188, 128, 63)


def flat(size=(8, 8), **values):
    return {name: numpy.full(size[::-1], value) for name, value in values.items()}


def colour(size=(8, 8), prefix=""):
    return flat(size, **{prefix + name: value for name, value in zip("RGB", LIGHT, strict=True)})


@pytest.mark.parametrize("compression", ["ZIP", "PIZ", "DWAA", "B44"])
@pytest.mark.parametrize("tiled", [False, True])
def test_exr_at_full_and_reduced_size(compression, tiled):
    image = scene((203, 131))
    header = {"compression": getattr(OpenEXR, f"{compression}_COMPRESSION")}
    header |= {"type": OpenEXR.tiledimage, "tiles": OpenEXR.TileDescription()} if tiled else {}
    file = io.BytesIO()
    OpenEXR.File(header, {"RGB": light_of(image).astype("f2")}).write(file)
    for side in 203, 30:
        result = thumbnail(file.getvalue(), side)
        assert psnr(result, image.resize(result.size, Image.Resampling.LANCZOS)) > 38
    with pytest.raises(RenderError, match="truncated"):
        thumbnail(file.getvalue()[:-2000])


@pytest.mark.parametrize(
    ("display", "size", "covered"),
    [
        ((-4, -2, 15, 13), (20, 16), (6, 6, 14, 14)),
        ((4, 6, 6, 7), (3, 2), (0, 0, 3, 2)),
        ((8, 0, 17, 9), (10, 10), (0, 4, 2, 10)),
    ],
)
def test_the_display_window_is_what_is_shown(display, size, covered):
    image = thumbnail(exr(colour(), (8, 8), (2, 4), display))
    assert (image.size, image.getbbox()) == (size, covered)
    assert is_near(image.getpixel(covered[:2])[:3], SHOWN)


def test_luminance_and_subsampled_chroma():
    luminance = numpy.dot(LIGHT, (0.2126, 0.7152, 0.0722))
    chroma = flat((4, 4), RY=LIGHT[0] / luminance - 1, BY=LIGHT[2] / luminance - 1)
    chroma["RY"][:2, :2] = chroma["BY"][:2, :2] = 0
    image = thumbnail(exr(flat(Y=luminance) | chroma, (8, 8)))
    assert is_near(image.getpixel((3, 3)), [141] * 3)
    assert all(is_near(image.getpixel(place), SHOWN) for place in ((4, 0), (0, 4), (7, 7)))


def test_chromaticities():
    rec_2020 = 0.708, 0.292, 0.170, 0.797, 0.131, 0.046, 0.3127, 0.3290
    half_of_srgbs_red = flat(R=0.3137, G=0.03455, B=0.0082)
    image = thumbnail(exr(half_of_srgbs_red, (8, 8), chromaticities=rec_2020))
    assert is_near(middle(image), (188, 0, 0))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("side", [64, 8])
def test_nan_and_infinity_spoil_only_their_own_place(side):
    channels = colour((64, 64))
    channels["R"][0, :3] = numpy.nan, numpy.inf, -numpy.inf
    assert is_near(middle(thumbnail(exr(channels, (64, 64)), side)), SHOWN)


@pytest.mark.parametrize(
    ("channels", "expected"),
    [
        (flat(R=0.25, G=0.108, B=0.025, A=0.5), (*SHOWN, 128)),
        (colour() | flat(A=0), SHOWN),
        (flat(Z=0.216), (128, 128, 128)),
        (colour(prefix="View.Combined.") | flat(**{f"View.AO.{n}": 0 for n in "RGB"}), SHOWN),
    ],
    ids=["premultiplied", "unused alpha", "depth", "layers"],
)
def test_which_channels_are_shown(channels, expected):
    assert is_near(middle(thumbnail(exr(channels, (8, 8)))), expected)


def test_an_anamorphic_exr():
    assert thumbnail(exr(colour(), (8, 8), pixelAspectRatio=[2])).size == (16, 8)


@pytest.mark.parametrize("rows", ["-Y", "+Y", "-X", "+X"])
@pytest.mark.parametrize("sign", "+-")
def test_radiance_lies_in_any_way(rows, sign):
    columns = sign + ("X" if "Y" in rows else "Y")
    light = light_of(quadrants())
    light = light[::-1] if "+Y" in (rows, columns) else light
    light = light[:, ::-1] if "-X" in (rows, columns) else light
    light = light.transpose(1, 0, 2) if "X" in rows else light
    assert psnr(thumbnail(radiance(light, f"{rows} {{}} {columns} {{}}")), quadrants()) > 40


def test_radiance_in_xyz_and_cut_short():
    grey = radiance(numpy.full((9, 9, 3), 0.216), header="FORMAT=32-bit_rle_xyze")
    assert is_near(middle(thumbnail(grey)), (128, 128, 128))
    with pytest.raises(RenderError, match="damaged"):
        thumbnail(radiance(light_of(scene()))[:-500])


@pytest.mark.parametrize("options", [{}, {"rle": True}, {"orientation": 1}], ids=str)
@pytest.mark.parametrize("mode", ["L", "LA", "P", "RGB", "RGBA"])
def test_tga(mode, options):
    image = scene().convert(mode)
    assert psnr(thumbnail(saved(image, "TGA", **options)), image.convert("RGB")) > 90


@pytest.mark.parametrize("format", ["TGA", "DDS"])
@pytest.mark.parametrize(("alpha", "expected"), [(0, SHOWN), (99, (*SHOWN, 99))])
def test_an_alpha_that_is_all_zero_is_unused(format, alpha, expected):
    assert middle(thumbnail(saved(Image.new("RGBA", (4, 4), (*SHOWN, alpha)), format))) == expected


def bits(*fields):
    """A block of 16 bytes, from pairs of a value and its width."""
    number, position = 0, 0
    for value, width in fields:
        number, position = number | value << position, position + width
    return number.to_bytes(16, "little")


RED_BLOCK = struct.pack("<HHI", 0xF800, 0, 0)


def level(value):
    return bytes([value, value]) + bytes(6)


@pytest.mark.parametrize(
    ("format", "block", "expected"),
    [
        (b"DXT1", RED_BLOCK, (255, 0, 0, 255)),
        (72, RED_BLOCK, (255, 0, 0, 255)),
        (b"DXT3", b"\x88" * 8 + RED_BLOCK, (255, 0, 0, 136)),
        (b"DXT5", level(90) + RED_BLOCK, (255, 0, 0, 90)),
        (b"DXT4", level(132) + struct.pack("<HHI", 0x8000, 0, 0), (255, 0, 0, 132)),
        (b"ATI1", level(70), (70, 70, 70)),
        (81, level(0), (128, 128, 128)),
        (b"ATI2", level(70) + level(200), (70, 200, 0)),
        (84, level(0) + level(127), (128, 255, 0)),
        # An end point of 10 bits, times 31, is a half: these are 0.5, 0.216 and 0.05.
        (95, bits((3, 5), *[(462, 10), (420, 10), (350, 10)] * 2), SHOWN),
        (96, bits((3, 5), *[(231, 10), (210, 10), (175, 10)] * 2), SHOWN),
        (
            98,
            bits((64, 7), *[(n, 7) for n in (10, 10, 50, 50, 90, 90, 60, 60)]),
            (20, 100, 180, 120),
        ),
    ],
)
def test_every_kind_of_block(format, block, expected):
    image = thumbnail(dds((7, 5), block * 4, format))
    assert image.size == (7, 5)
    assert is_near(image.getpixel((6, 4)), expected)


@pytest.mark.parametrize(
    ("pixel", "options", "expected"),
    [
        (b"\1\2\3", {"bits": 24, "masks": (0xFF0000, 0xFF00, 0xFF)}, (3, 2, 1)),
        (b"\xe0\x07", {"bits": 16, "masks": (0xF800, 0x7E0, 0x1F)}, (0, 255, 0)),
        (b"\1\2\3\4", {"format": 87}, (3, 2, 1, 4)),
        (b"\1\2\3\4", {"format": 28, "alpha_mode": 3}, (1, 2, 3)),
        (b"\0\1\0\2\0\3\0\4", {"format": 11}, (1, 2, 3, 4)),
        (b"\7", {"format": 61}, (7, 7, 7)),
        (struct.pack("<4e", *LIGHT, 1), {"format": 10}, (*SHOWN, 255)),
        (struct.pack("<2f", *LIGHT[:2]), {"format": 16}, (*SHOWN[:2], 0)),
    ],
)
def test_uncompressed_dds(pixel, options, expected):
    assert middle(thumbnail(dds((3, 3), pixel * 9, **options))) == expected


def test_the_smallest_mipmap_that_is_large_enough_is_used():
    levels = b"".join(level(50 * n) * max(1, 256 >> 2 * n) for n in range(5))
    source = dds((64, 64), levels, b"ATI1", levels=5)
    assert [middle(thumbnail(source, side))[0] for side in (64, 17, 16, 8, 1)] == [
        0,
        0,
        50,
        100,
        200,
    ]
