import struct

import imagecodecs
import numpy
import pytest
from PIL import Image

from tests.imaging.pictures import (
    HEIC,
    fidelity,
    is_near,
    middle,
    psnr,
    quadrants,
    saved,
    scene,
    shown,
    thumbnail,
    tiff,
)
from thumbtrio import RenderError
from thumbtrio.rendering.imaging.colour import on_white
from thumbtrio.rendering.imaging.png_chunks import SIGNATURE, chunk
from thumbtrio.rendering.protocol import Cause

FORMATS = ["JPEG", "PNG", "GIF", "BMP", "ICO", "TIFF", "WEBP", "AVIF"]


def with_chunk(png, data):
    position = png.index(b"IDAT") - 4
    return png[:position] + data + png[position:]


@pytest.mark.parametrize(
    ("format", "mode"),
    [
        *[("JPEG", mode) for mode in ("L", "RGB", "CMYK")],
        *[("PNG", mode) for mode in ("1", "L", "LA", "P", "RGB", "RGBA")],
        *[("BMP", mode) for mode in ("1", "L", "P", "RGB")],
        *[("TIFF", mode) for mode in ("1", "L", "LA", "P", "RGB", "RGBA", "CMYK", "LAB")],
        *[(format, "RGBA") for format in ("WEBP", "AVIF")],
        *[(format, "RGB") for format in ("GIF", "WEBP", "AVIF")],
    ],
)
def test_looks_as_pillow_shows_it_and_is_filtered(format, mode):
    assert fidelity(saved(scene((200, 150)).convert(mode), format), 50) > 40


@pytest.mark.parametrize("format", ["GIF", "PNG", "WEBP", "TIFF", "MPO", "AVIF"])
def test_only_the_first_frame_is_used(format):
    first, second = (Image.new("RGB", (40, 30), colour) for colour in ("red", "blue"))
    image = thumbnail(saved(first, format, save_all=True, append_images=[second]))
    assert is_near(middle(image.convert("RGB")), (255, 0, 0))


@pytest.mark.parametrize("entries", ["png", "bmp"])
def test_the_largest_icon_is_used(entries):
    sizes = [(16, 16), (64, 64), (32, 32)]
    image = scene((64, 64)).convert("RGBA")
    source = saved(image, "ICO", sizes=sizes, bitmap_format=entries)
    assert thumbnail(source).tobytes() == image.tobytes()


def test_heic_is_turned_once():
    assert psnr(thumbnail(HEIC), quadrants()) > 25


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_the_box_is_fitted_to_the_upright_picture(format, orientation):
    turns = Image.Transpose
    to_stored = {2: turns.FLIP_LEFT_RIGHT, 3: turns.ROTATE_180, 4: turns.FLIP_TOP_BOTTOM}
    to_stored |= {5: turns.TRANSPOSE, 6: turns.ROTATE_90, 7: turns.TRANSVERSE, 8: turns.ROTATE_270}
    stored = quadrants().transpose(to_stored[orientation]) if orientation > 1 else quadrants()
    exif = Image.Exif()
    exif[0x0112] = orientation
    assert psnr(thumbnail(saved(stored, format, exif=exif), 48, 40), quadrants((48, 32))) > 25


@pytest.mark.parametrize("exif", [b"Exif\0\0", b"Exif\0\0II*\0\xff\xff\xff\x7f", b"Exif\0\0junk"])
@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP"])
def test_broken_exif_is_ignored(format, exif):
    assert thumbnail(saved(quadrants(), format, exif=exif)).size == (96, 64)


@pytest.mark.parametrize("format", ["AVIF", "HEIC"])
def test_broken_exif_is_ignored_in_heif(format):
    start = b"MM\0*"
    exif = Image.Exif()
    exif[0x010F] = "maker"
    source = HEIC if format == "HEIC" else saved(quadrants(), format, exif=exif)
    position = source.index(start) + 4
    assert thumbnail(source[:position] + b"\xff" * 8 + source[position + 8 :]).size == (96, 64)
    assert thumbnail(source.replace(start, b"junk")).size == (96, 64)


def test_heic_metadata_whose_type_is_not_text_is_ignored():
    assert psnr(thumbnail(HEIC.replace(b"Exif", b"Ex\xe9f", 1)), quadrants()) > 25


@pytest.mark.parametrize("options", [{}, {"big_tiff": True}, {"compression": "tiff_lzw"}], ids=str)
def test_a_tiff_is_turned_by_its_tag_and_not_by_its_xmp(options):
    xmp = {700: b'<x tiff:Orientation="3"/>'}
    assert psnr(thumbnail(saved(quadrants(), "TIFF", tiffinfo=xmp, **options)), quadrants()) > 60
    stored = quadrants().transpose(Image.Transpose.ROTATE_90)
    source = saved(stored, "TIFF", tiffinfo={0x0112: 6} | xmp, **options)
    assert psnr(thumbnail(source), quadrants()) > 60


def test_a_two_colour_tiff_that_pillow_cannot_open():
    palette = numpy.zeros((3, 256), "u2")
    palette[0, 1] = 0xFFFF
    options = {"colormap": palette, "bitspersample": 1, "bigtiff": True, "byteorder": ">"}
    assert middle(thumbnail(tiff(numpy.ones((8, 8), "u1"), **options))) == (255, 0, 0)


@pytest.mark.parametrize("bands", [1, 2, 3, 4])
@pytest.mark.parametrize("size", [(9, 8), (701, 500)])
def test_sixteen_bit_png_is_scaled_not_clamped(bands, size):
    image = scene(size).convert(["L", "LA", "RGB", "RGBA"][bands - 1])
    source = imagecodecs.png_encode(numpy.asarray(image).astype(numpy.uint16) * 256 + 99)
    assert thumbnail(source).convert(image.mode).tobytes() == image.tobytes()


def test_a_transparent_colour_is_matched_at_its_own_depth():
    samples = numpy.array([[0x1234, 0x1235]], numpy.uint16)
    source = with_chunk(bytes(imagecodecs.png_encode(samples)), chunk(b"tRNS", b"\x12\x34"))
    assert thumbnail(source).getchannel("A").tobytes() == b"\0\xff"


@pytest.mark.parametrize("mode", ["L", "LA", "RGB", "RGBA"])
def test_a_large_png_is_decoded_exactly(mode):
    image = scene((1001, 703)).convert(mode)
    assert thumbnail(saved(image)).convert(mode).tobytes() == image.tobytes()
    assert fidelity(saved(image), 40) > 48


def test_a_large_png_keeps_its_alpha_and_hides_what_that_hides():
    image = scene((900, 600)).convert("RGBA")
    image.paste((0, 255, 0, 0), (0, 300, 451, 600))
    small = thumbnail(saved(image, "PNG"), 90)
    exact = image.resize((90, 60), Image.Resampling.LANCZOS)
    assert psnr(on_white(small), on_white(exact)) > 40
    assert (small.getpixel((0, 0))[3], small.getpixel((0, 59))[3]) == (255, 0)


def test_a_great_shrink_matches_an_exact_one():
    image = scene((1500, 1000))
    exact = image.resize((96, 64), Image.Resampling.LANCZOS)
    assert psnr(thumbnail(saved(image, "BMP"), 96), exact) > 42


def test_png_chunks_that_do_not_make_the_picture_cannot_fail_it():
    source = saved(quadrants())
    for extra in (
        chunk(b"zTXt", b"notes\0\0" + imagecodecs.zlib_encode(bytes(2**22))),
        chunk(b"iCCP", b"name\0\0not zlib"),
        chunk(b"eXIf", b"MM")[:-4] + b"oops",
    ):
        assert thumbnail(with_chunk(source, extra)).tobytes() == quadrants().tobytes()
    assert thumbnail(source[:-12]).tobytes() == quadrants().tobytes()


@pytest.mark.parametrize("depth", [numpy.uint8, numpy.uint16])
@pytest.mark.parametrize(
    ("mode", "photometric"),
    [("RGB", "rgb"), ("RGBA", "rgb"), ("CMYK", "separated"), ("LA", "minisblack")],
)
@pytest.mark.parametrize(
    "layout",
    [
        {},
        {"tile": (32, 32), "compression": "lzw"},
        {"planarconfig": "separate"},
        {"bigtiff": True},
        {"bigtiff": True, "byteorder": ">"},
    ],
    ids=str,
)
def test_tiff_layouts(depth, mode, photometric, layout):
    image = scene().convert(mode)
    if "A" in mode:
        image.putalpha(200)
    samples = numpy.asarray(image).astype(depth) * (numpy.iinfo(depth).max // 255)
    if "planarconfig" in layout:
        samples = numpy.moveaxis(samples, -1, 0)
    extra = ["unassalpha"] if "A" in mode else None
    source = tiff(samples, photometric=photometric, extrasamples=extra, **layout)
    assert psnr(thumbnail(source), shown(image).convert("RGBA")) > 60


@pytest.mark.parametrize("compression", [None, "tiff_lzw", "jpeg"])
def test_ycbcr_tiff(compression):
    assert (
        psnr(thumbnail(saved(scene().convert("YCbCr"), "TIFF", compression=compression)), scene())
        > 35
    )


def test_tiff_with_both_ink_and_alpha():
    samples = numpy.full((4, 4, 5), (255, 0, 0, 0, 100), numpy.uint8)
    source = tiff(
        samples, photometric="separated", planarconfig="contig", extrasamples=["unassalpha"]
    )
    assert middle(thumbnail(source)) == (0, 174, 239, 100)


@pytest.mark.parametrize(
    ("value", "kind", "photometric", "grey"),
    [
        (0.5, "f4", "minisblack", 128),
        (128, "f4", "minisblack", 128),
        (float("nan"), "f8", "minisblack", 0),
        (0x8080, "i4", "minisblack", 128),
        (0x4040, "u2", "miniswhite", 191),
        ((0.216,) * 3, "f4", "rgb", 128),
        ((53.6, 0, 0), "f4", "cielab", 128),
        ((0x8900, 0, 0), "u2", "cielab", 128),
    ],
)
def test_deep_tiff_is_scaled(value, kind, photometric, grey):
    samples = numpy.full((5, 6, *numpy.shape(value)), value, kind)
    assert is_near(middle(thumbnail(tiff(samples, photometric=photometric))), (grey,) * 3, 2)


@pytest.mark.parametrize("options", [{}, {"lossless": True, "method": 0}])
def test_webp_is_scaled_faithfully_while_it_is_decoded(options):
    assert fidelity(saved(scene((901, 603)), "WEBP", **options), 100) > 42


@pytest.mark.parametrize(
    "source",
    [
        *(pytest.param(saved(scene((256, 256)), format), id=format) for format in FORMATS),
        pytest.param(saved(scene((700, 500))), id="large PNG"),
        pytest.param(saved(scene(), "TIFF", compression="tiff_lzw"), id="LZW TIFF"),
        pytest.param(tiff(numpy.zeros((64, 64), numpy.uint16)), id="deep TIFF"),
        pytest.param(HEIC, id="HEIC"),
    ],
)
@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
def test_a_file_cut_in_half_fails(source):
    with pytest.raises(RenderError) as failure:
        thumbnail(source[: len(source) // 2], 16)
    assert failure.value.cause is Cause.CORRUPT


@pytest.mark.parametrize("side", [64, 700])
@pytest.mark.parametrize("mode", ["RGB", "P"])
def test_a_png_with_too_few_rows_fails(side, mode):
    source = saved(scene((side, side)).convert(mode))
    header = struct.pack(">II", side, 2 * side) + source[24:29]
    with pytest.raises(RenderError, match="truncated"):
        thumbnail(source[:8] + chunk(b"IHDR", header) + source[33:])


@pytest.mark.parametrize(
    ("source", "cause", "words"),
    [
        (b"", Cause.CORRUPT, "empty"),
        (b"BMW is how this text file happens to begin\n", Cause.UNSUPPORTED, "not an image"),
        (saved(quadrants(), "PPM"), Cause.UNSUPPORTED, "not an image"),
        (saved(quadrants(), "EPS"), Cause.UNSUPPORTED, "not an image"),
    ],
    ids=["empty", "text", "PPM", "EPS"],
)
def test_what_is_not_a_listed_format_fails_with_its_cause(source, cause, words):
    with pytest.raises(RenderError, match=words) as failure:
        thumbnail(source)
    assert failure.value.cause is cause


@pytest.mark.parametrize("size", [(1, 1), (2, 9), (13, 3), (20, 17)])
def test_interlaced_png(size):
    image = scene().crop((0, 0, *size))
    pixels = numpy.asarray(image)
    passes = [pixels[::8, ::8], pixels[::8, 4::8], pixels[4::8, ::4], pixels[::4, 2::4]]
    passes += [pixels[2::4, ::2], pixels[::2, 1::2], pixels[1::2]]
    rows = b"".join(b"\0" + row.tobytes() for part in passes for row in part if row.size)
    header = chunk(b"IHDR", struct.pack(">IIBBxxB", *size, 8, 2, 1))
    source = SIGNATURE + header + chunk(b"IDAT", imagecodecs.zlib_encode(rows))
    assert thumbnail(source).tobytes() == image.tobytes()
