"""Ordinary pictures that cameras, scanners and tools write in unusual ways."""

import io
import random
import struct
import zlib

import imagecodecs
import numpy
import pytest
import tifffile
from PIL import Image, ImageDraw

from tests.imaging.pictures import is_near, middle, psnr, quadrants, saved, scene, thumbnail
from thumbtrio import RenderError
from thumbtrio.rendering.imaging.colour import on_white
from thumbtrio.rendering.imaging.png_chunks import SIGNATURE, chunk
from thumbtrio.rendering.imaging.primaries import DISPLAY_P3
from thumbtrio.rendering.imaging.profiles import profile_for

PHOTO = scene((640, 480))
JPEG_KINDS = [{}, {"progressive": True}, {"restart_marker_rows": 1}]


@pytest.mark.parametrize("options", JPEG_KINDS, ids=str)
def test_anything_may_stand_in_place_of_a_jpegs_end_marker(options):
    source = saved(PHOTO, "JPEG", **options)
    expected = thumbnail(source, 100).tobytes()
    for seed in range(12):
        trailer = b"\0\0video" + random.Random(seed).randbytes(9000)
        assert thumbnail(source[:-2] + trailer, 100).tobytes() == expected


@pytest.mark.parametrize("options", JPEG_KINDS, ids=str)
@pytest.mark.parametrize("missing", [3, 12, 60])
def test_a_jpeg_may_lack_its_last_few_bytes(options, missing):
    source = saved(PHOTO, "JPEG", quality=90, **options)
    assert psnr(thumbnail(source[:-missing], 200), thumbnail(source, 200)) > 42
    with pytest.raises(RenderError, match="truncated"):
        thumbnail(source[: len(source) * 9 // 10], 200)


def test_what_a_short_jpeg_lacks_is_not_left_grey():
    source = saved(Image.new("RGB", (800, 800), (10, 30, 220)), "JPEG")
    assert is_near(thumbnail(source[:-60], 400).getpixel((399, 399)), (10, 30, 220))


@pytest.mark.parametrize("mode", ["L", "RGB"])
@pytest.mark.parametrize(
    ("bits", "lossless"), [(8, True), (6, True), (12, True), (16, True), (12, False)]
)
def test_lossless_and_deep_jpeg(mode, bits, lossless):
    image = scene().convert(mode)
    samples = (numpy.asarray(image) / 255 * (2**bits - 1)).round().astype(f"u{1 + (bits > 8)}")
    source = imagecodecs.jpeg8_encode(samples, 98, lossless=lossless, bitspersample=bits)
    assert psnr(thumbnail(source), image) > 35
    with pytest.raises(RenderError, match="truncated"):
        thumbnail(source[: len(source) * 2 // 3])


def camera_exif(space, index):
    exif = Image.Exif()
    exif[0x8769] = {0xA001: space, 0xA005: {1: index}}
    return exif.tobytes()


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP"])
@pytest.mark.parametrize(
    ("space", "index", "expected"),
    [
        (65535, "R03", (208, 100, 47)),
        (2, "R98", (208, 100, 47)),
        (65535, "R98", (184, 100, 54)),
        (1, "R03", (184, 100, 54)),
    ],
)
def test_adobe_rgb_that_only_exif_names(format, space, index, expected):
    image = Image.new("RGB", (32, 32), (184, 100, 54))
    source = saved(image, format, exif=camera_exif(space, index), quality=100)
    assert is_near(middle(thumbnail(source)), expected)


@pytest.mark.parametrize("format", ["JPEG", "TIFF"])
@pytest.mark.parametrize(
    ("inks", "expected"),
    [
        ((0, 0, 0, 0), (255, 255, 255)),
        ((0, 255, 0, 0), (236, 0, 140)),
        ((255, 0, 255, 0), (0, 166, 81)),
        ((0, 0, 0, 128), (147, 149, 152)),
        ((0, 128, 255, 0), (247, 148, 29)),
    ],
)
def test_cmyk_with_no_profile_looks_printed(format, inks, expected):
    assert is_near(
        middle(thumbnail(saved(Image.new("CMYK", (16, 16), inks), format))), expected, 14
    )


def tagged(colour, side=8, depth="u1", **chunks):
    plain = imagecodecs.png_encode(numpy.full((side, side, len(colour)), colour, depth))
    extra = b"".join(chunk(name.encode(), data) for name, data in chunks.items())
    return plain[:33] + extra + plain[33:]


P3_POINTS = struct.pack(">8I", 31270, 32900, 68000, 32000, 26500, 69000, 15000, 6000)
P3_PROFILE = b"P3\0\0" + zlib.compress(profile_for(DISPLAY_P3))


@pytest.mark.parametrize("side", [8, 520])
@pytest.mark.parametrize("bands", [1, 2, 3, 4])
@pytest.mark.parametrize(
    ("chunks", "expected"),
    [
        ({"gAMA": (100_000).to_bytes(4)}, 168),
        ({"gAMA": (55_556).to_bytes(4)}, 119),
        ({"gAMA": (45_455).to_bytes(4)}, 100),
        ({"gAMA": bytes(4)}, 100),
        ({"gAMA": (100_000).to_bytes(4), "sRGB": b"\0"}, 100),
        ({"cICP": bytes([1, 8, 0, 1])}, 168),
        ({"cICP": bytes([1, 13, 0, 0])}, 98),
        ({"cICP": bytes([1, 8, 0, 0])}, 166),
    ],
    ids=str,
)
def test_a_pngs_transfer_counts(side, bands, chunks, expected):
    colour = [(100,), (100, 255), (100,) * 3, (100, 100, 100, 255)][bands - 1]
    assert is_near(middle(thumbnail(tagged(colour, side, **chunks), 8))[:3], [expected] * 3, 1)


def test_the_rank_of_a_pngs_colour_chunks():
    def shown(**chunks):
        return middle(thumbnail(tagged((180, 90, 60), **chunks)))

    wide = shown(iCCP=P3_PROFILE)
    assert not is_near(wide, shown())
    assert shown(iCCP=P3_PROFILE, cICP=bytes([1, 13, 0, 1])) == shown()
    assert shown(iCCP=P3_PROFILE, gAMA=(100_000).to_bytes(4)) == wide
    assert is_near(shown(cHRM=P3_POINTS), wide, 1)
    assert shown(cHRM=P3_POINTS, sRGB=b"\0") == shown()


@pytest.mark.parametrize(("transfer", "white"), [(16, 0.5807), (18, 0.75)])
def test_hdr_white_in_a_png_is_white(transfer, white):
    source = tagged([round(white * 65535)] * 3, depth="u2", cICP=bytes([9, transfer, 0, 1]))
    assert min(middle(thumbnail(source))) > 240


@pytest.mark.parametrize(
    ("stored", "expected"), [((10, 50, 100, 128), (199, 100, 20, 128)), ((9, 5, 1), (1, 5, 9))]
)
@pytest.mark.parametrize("side", [4, 520])
def test_xcodes_png(stored, expected, side):
    rows = (b"\0" + bytes(stored) * side) * side
    chunks = {
        b"CgBI": bytes(4),
        b"IHDR": struct.pack(">IIBBxxx", side, side, 8, 6 if len(stored) == 4 else 2),
        b"IDAT": zlib.compress(rows, wbits=-15),
    }
    source = SIGNATURE + b"".join(map(chunk, chunks, chunks.values()))
    assert is_near(middle(thumbnail(source, 4)), expected, 2)


@pytest.mark.parametrize(
    ("format", "mode"), [("TIFF", "RGB"), ("TIFF", "F"), ("PNG", "L"), ("JPEG", "L"), ("BMP", "L")]
)
@pytest.mark.parametrize(
    ("dpi", "size"),
    [((200, 100), (96, 128)), ((100, 150), (144, 64)), ((300, 299), (96, 64)), ((72, 1), (96, 64))],
)
def test_pixels_are_made_square(format, mode, dpi, size):
    assert thumbnail(saved(quadrants().convert(mode), format, dpi=dpi)).size == size


def test_a_stretched_picture_is_turned_and_cropped_as_it_is_shown():
    source = saved(quadrants((800, 200)), "TIFF", dpi=(200, 100), tiffinfo={0x0112: 6})
    expected = quadrants((100, 50)).rotate(-90, expand=True).crop((0, 0, 50, 50))
    assert psnr(thumbnail(source, 50, transform="crop", crop="top"), expected) > 28


@pytest.mark.parametrize("subifds", [None, 1])
def test_a_tiffs_preview_is_passed_over(subifds):
    file = io.BytesIO()
    with tifffile.TiffWriter(file) as writer:
        writer.write(numpy.zeros((8, 12, 3), "u1"), subfiletype=1, subifds=subifds, metadata=None)
        writer.write(numpy.asarray(scene()), metadata=None)
    assert thumbnail(file.getvalue()).tobytes() == scene().tobytes()


@pytest.mark.parametrize("lossless", [False, True])
def test_a_webps_hidden_colours_do_not_bleed(lossless):
    image = Image.new("RGBA", (600, 600))
    ImageDraw.Draw(image).regular_polygon((300, 300, 250), 7, fill="white")
    source = saved(image, "WEBP", lossless=lossless, exact=True, quality=95, method=0)
    assert numpy.asarray(on_white(thumbnail(source, 50))).min() >= 245
