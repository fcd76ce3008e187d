import random
import struct
import traceback

import imagecodecs
import numpy
import pytest
from PIL import Image

from tests.imaging import files
from tests.imaging.pictures import HEIC, is_near, saved, scene, thumbnail, tiff
from thumbtrio import Limits, RenderError, Specification, render
from thumbtrio.rendering.imaging import Conversion
from thumbtrio.rendering.imaging.exif import exif_orientation
from thumbtrio.rendering.imaging.png_chunks import chunk
from thumbtrio.rendering.protocol import Cause

ICON = [Specification(32, 32, "jpeg")]


def claiming(format, side):
    """A tiny file whose header claims `side` by `side` pixels."""
    source = saved(Image.new("RGB", (77, 77)), format, sizes=[(77, 77)])
    if format in ("PNG", "ICO"):
        start = source.index(b"IHDR")
        header = struct.pack(">II", side, side) + source[start + 12 : start + 17]
        return source[: start - 4] + chunk(b"IHDR", header) + source[start + 21 :]
    layout = {"JPEG": ">HH", "GIF": "<HH", "BMP": "<II", "TIFF": "<I"}[format]
    count = len(layout) - 1
    return source.replace(struct.pack(layout, *[77] * count), struct.pack(layout, *[side] * count))


def flat_jpeg(width, height):
    """A grey picture of any size, without ever holding its pixels."""
    source = saved(Image.new("RGB", (16, 16), (128, 128, 128)), "JPEG")
    start = source.index(b"\xff\xda") + 14
    header = source[:start].replace(b"\x08\0\x10\0\x10", struct.pack(">BHH", 8, height, width))
    return header + source[start:-2] * (width // 16 * (height // 16)) + source[-2:]


@pytest.mark.parametrize("format", ["JPEG", "PNG", "ICO", "GIF", "BMP", "TIFF"])
def test_a_huge_claim_is_refused_from_the_header(format):
    with pytest.raises(RenderError, match="60000x60000") as failure:
        Conversion(claiming(format, 60_000), ICON, Limits())
    assert failure.value.cause is Cause.OVER_LIMIT


@pytest.mark.parametrize(
    ("limit", "words"),
    [
        ({"source_bytes": 100}, "file has"),
        ({"pixels": 6143}, "96x64"),
        ({"memory_bytes": 9999}, "memory"),
    ],
)
def test_each_limit_is_checked_before_decoding(limit, words):
    with pytest.raises(RenderError, match=words) as failure:
        Conversion(saved(scene()), ICON, Limits(**limit))
    assert failure.value.cause is Cause.OVER_LIMIT


def test_the_time_limit_is_checked_between_steps():
    with pytest.raises(RenderError) as failure:
        render(saved(scene()), ICON, limits=Limits(seconds=1e-9))
    assert failure.value.cause is Cause.TIMED_OUT


@pytest.mark.parametrize(
    ("size", "expected"), [((16320, 12240), (512, 384)), ((30000, 2000), (512, 34))]
)
def test_very_large_photographs_render(size, expected):
    image = thumbnail(flat_jpeg(*size), 512)
    assert image.size == expected
    assert is_near(image.getpixel((511, expected[1] - 1)), (128, 128, 128))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("format", ["JPEG", "PNG", "GIF", "BMP", "TIFF", "WEBP"])
@pytest.mark.parametrize("pillows_limit", [2000, 4000], ids=["refuses", "warns"])
def test_a_programs_own_limit_for_pillow_does_not_apply(monkeypatch, format, pillows_limit):
    source = saved(scene(), format)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", pillows_limit)
    assert thumbnail(source, 24).size == (24, 16)


def test_an_absurd_output_fails_alone():
    transforms = ["scale_by_width", "scale_and_crop", "fit", "thumbnail"]
    specifications = [Specification(256, 256, transform=name) for name in transforms]
    refusal, *others = (
        Conversion(saved(Image.new("L", (1, 5000))), specifications, Limits()).run().results
    )
    assert (refusal.cause, "256x1280000" in str(refusal)) == (Cause.OVER_LIMIT, True)
    assert [(other.width, other.height) for other in others] == [(256, 256), (256, 256), (1, 256)]


def mutations(source, count):
    dice = random.Random(len(source))
    for _ in range(count):
        data = bytearray(source)
        for _ in range(dice.randint(1, 3)):
            at = int(len(data) * dice.random() ** 3)  # Most structure is near the start.
            damage = dice.choice([b"", b"\0", b"\xff", dice.randbytes(1), dice.randbytes(4)])
            data[at : at + dice.choice([0, 1, 1, 1, 4, 50])] = damage
        yield bytes(data)


SMALL = scene((24, 16))
GREY = numpy.asarray(SMALL.convert("L"))
SOURCES = {
    **{
        name: saved(scene(), name)
        for name in ("JPEG", "PNG", "WEBP", "TIFF", "GIF", "BMP", "ICO", "AVIF")
    },
    "HEIC": HEIC,
    "progressive JPEG": saved(scene(), "JPEG", progressive=True),
    "bitmap ICO": saved(scene(), "ICO", bitmap_format="bmp"),
    "WEBP with alpha": saved(Image.merge("RGBA", [SMALL.convert("L")] * 4), "WEBP"),
    "turned TIFF": saved(SMALL, "TIFF", tiffinfo={0x0112: 6}),
    "deep TIFF": tiff(GREY.astype("u2"), compression="zlib", tile=(16, 16)),
    **{name: saved(SMALL, name) for name in ("JPEG2000", "TGA", "DDS")},
    "compressed DDS": files.dds((8, 8), bytes(range(112)), 95, levels=4),
    "JPEG XL": imagecodecs.jpegxl_encode(numpy.asarray(SMALL), lossless=True),
    "PSD": files.psd(numpy.asarray(SMALL.convert("RGBA")), layers=-1, resources={1064: bytes(12)}),
    "EXR": files.exr({"Y": GREY, "RY": GREY[::2, ::2], "BY": GREY[::2, ::2]}, SMALL.size),
    "Radiance": files.radiance(numpy.asarray(SMALL) / 255),
    "DNG": files.dng(scene((48, 32)), SMALL),
    "PDF": files.pdf("1 0 0 rg 0 0 100 100 re f"),
    "SVG": files.svg('<path d="M0 0H9V9z"/>', 'width="4cm" viewBox="0 0 9 9"'),
    "palette TIFF": tiff(GREY, colormap=numpy.zeros((3, 256), "u2"), bigtiff=True, byteorder=">"),
}


def is_an_accident(error):
    """Whether our own code tripped over the damage, where it should have named it."""
    if error is None:
        return False
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    is_ours = frame.f_globals.get("__name__", "").startswith("thumbtrio")
    return is_ours and isinstance(error, LookupError | ArithmeticError | TypeError | struct.error)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", SOURCES)
def test_damage_gives_a_thumbnail_or_a_permanent_error(kind):
    outcomes = set()
    for source in mutations(SOURCES[kind], 400):
        try:
            render(source, [Specification(8, 8, "jpeg")], limits=Limits(pixels=10**6))
            outcomes.add("rendered")
        except RenderError as error:
            outcomes.add("retryable" if error.retryable else "refused")
            if is_an_accident(error.__cause__):
                outcomes.add(repr(error.__cause__))
    assert outcomes == {"rendered", "refused"}


@pytest.mark.parametrize("order", ["<", ">"])
def test_any_exif_gives_an_orientation(order):
    exif = Image.Exif()
    exif.endian = order
    exif.update({0x010F: "maker", 0x0112: 6})
    assert exif_orientation(exif.tobytes()) == 6
    assert {exif_orientation(data) for data in mutations(exif.tobytes(), 3000)} <= set(range(1, 9))
